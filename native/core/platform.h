// Every call that is particular to an operating system.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SW_HUGE_PAGE = 2 << 20 };

size_t sw_page_size(void);

// The most memory that this process could ever fill: the machine's, or its container's.
size_t sw_memory_limit(void);

// Zeroed pages at a multiple of `alignment`, or NULL. Both sizes are multiples of the page size.
void *sw_map(size_t size, size_t alignment);
void sw_unmap(void *pages, size_t size);
void sw_advise_huge_pages(void *memory, size_t size);

// Faults writable pages in with one call, where the system can. `pages` starts on a page.
void sw_populate(void *pages, size_t size);

// sw_unmap, for pages whose first or last may share a huge page with memory that stays.
void sw_unmap_huge_pages(void *pages, size_t size);

// A descriptor through which this process's pages can be asked about, or -1 if the system cannot
// tell the written pages of a private mapping from its file's.
int sw_open_page_map(void);

// Says of each page, from number `first` on, whether it may be this process's own. True if any may.
enum { SW_PAGE_WINDOW = 512 };
bool sw_find_written_pages(int page_map, uintptr_t first, bool written[SW_PAGE_WINDOW]);

// The processors that a thread may run on.
typedef struct {
    int count;
    uint64_t mask[16];
} sw_affinity;

void sw_get_affinity(sw_affinity *affinity);
void sw_set_affinity(const sw_affinity *affinity);

// The processor that this thread is on, or -1 if the system does not say.
int sw_current_core(void);

// Gives this thread an affinity, and moves it off `core` if that allows another.
void sw_leave_core(const sw_affinity *affinity, int core);

// Starts a detached thread that receives no signals.
bool sw_start_thread(void *(*run)(void *), const char *name);

// A shared library, which stays open, or NULL with the loader's message in `problem`.
void *sw_open_library(const char *name, const char **problem);
void (*sw_find_function(void *library, const char *name))(void);

int64_t sw_nanoseconds(void);
void sw_sleep(int64_t nanoseconds);
