#include "file_reader.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool fail_to_read(sw_error *error) {
    return sw_fail_as(error, SW_ERROR_FILE, "the file could not be read: %s", strerror(errno));
}

static bool fail_as_short(const sw_file *file, sw_error *error) {
    return sw_fail_as(error, SW_ERROR_FILE,
                      "the file has been cut short since it was opened, when it had %zu bytes",
                      file->size);
}

bool sw_file_reaches(const sw_file *file, uintptr_t end, sw_error *error) {
    struct stat status;
    if (fstat(file->descriptor, &status)) return fail_to_read(error);
    return (uintptr_t)status.st_size >= end - (uintptr_t)file->mapping ||
           fail_as_short(file, error);
}

static bool read_fully(const sw_file *file, char *to, uintptr_t from, size_t size,
                       sw_error *error) {
    for (off_t offset = (off_t)(from - (uintptr_t)file->mapping); size;) {
        const ssize_t got = pread(file->descriptor, to, size, offset);
        if (got < 0 && errno == EINTR) continue;
        if (got <= 0) return got ? fail_to_read(error) : fail_as_short(file, error);
        to += got, offset += got, size -= (size_t)got;
    }
    return true;
}

void sw_file_reader_start(sw_file_reader *reader, int page_map) {
    reader->page_map = page_map;
    reader->page_size = sw_page_size();
    reader->window = UINTPTR_MAX;
}

// Whether the page at `from` has been written to. `end` receives how far that is known to hold.
static bool is_written(sw_file_reader *self, uintptr_t from, uintptr_t *end) {
    const uintptr_t page = from / self->page_size, window = page - page % SW_PAGE_WINDOW;
    if (window != self->window)
        self->any_written =
            sw_find_written_pages(self->page_map, self->window = window, self->written);
    const bool written = self->written[page - window];
    uintptr_t next = self->any_written ? page - window : SW_PAGE_WINDOW;
    while (next < SW_PAGE_WINDOW && self->written[next] == written)
        next++;
    *end = (window + next) * self->page_size;
    return written;
}

bool sw_file_read(sw_file_reader *reader, const sw_file *file, char *to, uintptr_t from,
                  size_t size) {
    for (size_t part; size; to += part, from += part, size -= part) {
        uintptr_t end;
        const bool written = is_written(reader, from, &end);
        part = end - from < size ? end - from : size;
        if (written)
            memcpy(to, (const char *)from, part);
        else if (!read_fully(file, to, from, part, &reader->error))
            return false;
    }
    return true;
}
