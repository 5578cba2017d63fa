#define _GNU_SOURCE
#include "platform.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

// SW_POSIX_ONLY selects, on Linux too, the code that other systems get.
#if defined(__linux__) && !defined(SW_POSIX_ONLY)
#define USE_LINUX 1
#else
#define USE_LINUX 0
#endif

size_t sw_page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

size_t sw_memory_limit(void) {
    size_t limit = (size_t)sysconf(_SC_PHYS_PAGES) * sw_page_size();
#if USE_LINUX
    FILE *file = fopen("/sys/fs/cgroup/memory.max", "re");
    if (file) {
        size_t allowed;
        if (fscanf(file, "%zu", &allowed) == 1 && allowed < limit) limit = allowed;
        fclose(file);
    }
#endif
    return limit;
}

void *sw_map(size_t size, size_t alignment) {
    char *start =
        mmap(NULL, size + alignment, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (start == MAP_FAILED) return NULL;
    const size_t before = -(uintptr_t)start & (alignment - 1);
    sw_unmap(start, before);
    sw_unmap(start + before + size, alignment - before);
    return start + before;
}

void sw_unmap(void *pages, size_t size) {
    if (size) munmap(pages, size);
}

void sw_advise_huge_pages(void *memory, size_t size) {
#if USE_LINUX
    const size_t before = -(uintptr_t)memory & (sw_page_size() - 1);
    if (size > before) madvise((char *)memory + before, size - before, MADV_HUGEPAGE);
#else
    (void)memory, (void)size;
#endif
}

void sw_populate(void *pages, size_t size) {
#if USE_LINUX
    enum { POPULATE_WRITE = 23 }; // of Linux 5.14, which the headers of a wheel's build predate
    madvise(pages, size, POPULATE_WRITE);
#else
    (void)pages, (void)size;
#endif
}

// Linux keeps the whole of a huge page that is partly unmapped until memory runs short, and counts
// it against no process. Advice on a part of one splits it at once.
void sw_unmap_huge_pages(void *pages, size_t size) {
#if USE_LINUX && defined(MADV_FREE)
    const size_t page = sw_page_size();
    char *start = pages;
    if (size && (uintptr_t)start % SW_HUGE_PAGE) madvise(start, page, MADV_FREE);
    if (size && (uintptr_t)(start + size) % SW_HUGE_PAGE)
        madvise(start + size - page, page, MADV_FREE);
#endif
    sw_unmap(pages, size);
}

// An entry of Linux's pagemap has bit 63 if the page is present, 62 if it is swapped out, and 61
// if it is a file's.
static bool is_private(uint64_t entry) {
    return entry >> 62 && !(entry >> 61 & 1);
}

int sw_open_page_map(void) {
    const int page_map = USE_LINUX ? open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC) : -1;
    if (page_map < 0) return -1;
    // A sandbox may answer with zeros, so it is asked about a page that has just been written.
    uint64_t entry = 0;
    const off_t place = (off_t)((uintptr_t)&entry / sw_page_size() * sizeof entry);
    if (pread(page_map, &entry, sizeof entry, place) == sizeof entry && is_private(entry))
        return page_map;
    close(page_map);
    return -1;
}

bool sw_find_written_pages(int page_map, uintptr_t first, bool written[SW_PAGE_WINDOW]) {
    uint64_t entries[SW_PAGE_WINDOW];
    const ssize_t got = pread(page_map, entries, sizeof entries, (off_t)(first * sizeof *entries));
    const ssize_t known = got / (ssize_t)sizeof *entries;
    bool any = false;
    for (int i = 0; i < SW_PAGE_WINDOW; i++)
        any |= written[i] = i >= known || is_private(entries[i]);
    return any;
}

void sw_get_affinity(sw_affinity *affinity) {
    memset(affinity, 0, sizeof *affinity);
#if USE_LINUX
    cpu_set_t *mask = (cpu_set_t *)affinity->mask;
    if (sched_getaffinity(0, sizeof affinity->mask, mask) == 0)
        affinity->count = CPU_COUNT_S(sizeof affinity->mask, mask);
#endif
    if (affinity->count < 1) affinity->count = (int)sysconf(_SC_NPROCESSORS_ONLN);
    if (affinity->count < 1) affinity->count = 1;
}

void sw_set_affinity(const sw_affinity *affinity) {
#if USE_LINUX
    sched_setaffinity(0, sizeof affinity->mask, (const cpu_set_t *)affinity->mask);
#else
    (void)affinity;
#endif
}

int sw_current_core(void) {
#if USE_LINUX
    return sched_getcpu();
#else
    return -1;
#endif
}

void sw_leave_core(const sw_affinity *affinity, int core) {
    if (affinity->count > 1 && core < (int)(8 * sizeof affinity->mask)) {
        sw_affinity others = *affinity;
        others.mask[core / 64] &= ~(1ull << core % 64);
        sw_set_affinity(&others);
    }
    sw_set_affinity(affinity);
}

bool sw_start_thread(void *(*run)(void *), const char *name) {
    sigset_t all, before;
    sigfillset(&all);
    // A fault must still reach the program's handler, such as Python's faulthandler.
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    const bool started = pthread_create(&thread, NULL, run, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!started) return false;
#if USE_LINUX
    pthread_setname_np(thread, name);
#else
    (void)name;
#endif
    pthread_detach(thread);
    return true;
}

void *sw_open_library(const char *name, const char **problem) {
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (!library) *problem = dlerror();
    return library;
}

void (*sw_find_function(void *library, const char *name))(void) {
    return (void (*)(void))dlsym(library, name);
}

int64_t sw_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

void sw_sleep(int64_t nanoseconds) {
    nanosleep(&(struct timespec){nanoseconds / 1000000000, nanoseconds % 1000000000}, NULL);
}
