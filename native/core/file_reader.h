// Reads what a private mapping of a file shows, without touching the pages that are the file's.
// Touching one would add it to the resident size, and kill the process if the file had shrunk.
#pragma once

#include "platform.h"
#include "view.h"

// An open file, and a private mapping of it. Byte 0 of the file is at `mapping`.
typedef struct {
    int descriptor;
    const char *mapping;
    size_t size;
} sw_file;

// For one thread, during one job.
typedef struct {
    int page_map; // from sw_open_page_map
    size_t page_size;
    uintptr_t window; // the first of the pages that `written` tells of
    bool any_written, written[SW_PAGE_WINDOW];
    sw_error error;
} sw_file_reader;

void sw_file_reader_start(sw_file_reader *reader, int page_map);

// memcpy, from an address in the file's mapping. On failure the reader has the error.
bool sw_file_read(sw_file_reader *reader, const sw_file *file, char *to, uintptr_t from,
                  size_t size);

// Fails unless the file still has its bytes up to the address `end` in its mapping.
bool sw_file_reaches(const sw_file *file, uintptr_t end, sw_error *error);

static inline bool sw_file_holds(const sw_file *file, const sw_view *view) {
    return file && view->low >= (uintptr_t)file->mapping &&
           view->high <= (uintptr_t)file->mapping + file->size;
}
