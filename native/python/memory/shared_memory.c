#include "shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __linux__
#include <linux/falloc.h>
#include <sys/syscall.h>

// Old C libraries lack these, though the kernels under them do not.
enum { CLOSE_ON_EXEC = 1, ALLOW_SEALING = 2, ADD_SEALS = 1033, SEAL_SHRINK = 2 };
enum { GET_DESCRIPTION_LOCK = 36, SET_DESCRIPTION_LOCK = 37 };
#endif

typedef struct {
    PyObject_HEAD
    int number;
    dev_t device;
    ino_t inode;
} Descriptor;

typedef struct {
    PyObject_HEAD
    char *address;
    Py_ssize_t offset, size;
    Descriptor *file; // where to free the pages, if this is their last user; may be NULL
} Mapping;

static PyObject *raise_errno(void) {
    return PyErr_SetFromErrno(PyExc_OSError);
}

// -1 once the program has closed it, as a daemon does with all: the number may now be one of the
// program's own files.
static int number_of(const Descriptor *self) {
    struct stat status;
    const bool is_intact = fstat(self->number, &status) == 0 && status.st_dev == self->device &&
                           status.st_ino == self->inode;
    errno = EBADF;
    return is_intact ? self->number : -1;
}

static void descriptor_dealloc(PyObject *self) {
    PyThreadState *state = PyEval_SaveThread(); // the last close frees the file's memory
    close(number_of((Descriptor *)self));
    PyEval_RestoreThread(state);
    PyObject_Free(self);
}

static PyObject *descriptor_fileno(PyObject *self, PyObject *Py_UNUSED(argument)) {
    const int number = number_of((Descriptor *)self);
    return number < 0 ? raise_errno() : PyLong_FromLong(number);
}

static PyTypeObject DescriptorType = {
    STATIC_TYPE,
    .tp_name = "strideway._core.Descriptor",
    .tp_basicsize = sizeof(Descriptor),
    .tp_dealloc = descriptor_dealloc,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_methods = (PyMethodDef[]){{"fileno", descriptor_fileno, METH_NOARGS, NULL}, {0}},
};

// Takes over what a system call returned.
static PyObject *own_descriptor(int number) {
    if (number < 0) return raise_errno();
    fcntl(number, F_SETFD, FD_CLOEXEC);
    struct stat status = {0};
    fstat(number, &status);
    Descriptor *self = PyObject_New(Descriptor, &DescriptorType);
    if (!self) {
        close(number);
        return NULL;
    }
    self->number = number;
    self->device = status.st_dev;
    self->inode = status.st_ino;
    return (PyObject *)self;
}

static PyObject *memory_file(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(argument)) {
#ifdef __linux__
    const int number = (int)syscall(SYS_memfd_create, "strideway", CLOSE_ON_EXEC | ALLOW_SEALING);
    // Pages that were cut off would be a SIGBUS.
    if (number >= 0) fcntl(number, ADD_SEALS, SEAL_SHRINK);
    return own_descriptor(number);
#else
    errno = ENOSYS;
    return raise_errno();
#endif
}

static PyObject *temporary_file(PyObject *Py_UNUSED(module), PyObject *prefix) {
    char path[PATH_MAX];
    const char *start = PyBytes_AsString(prefix);
    if (!start) return NULL;
    errno = ENAMETOOLONG;
    if (snprintf(path, sizeof path, "%sXXXXXX", start) >= (int)sizeof path) return raise_errno();
    const int number = mkstemp(path);
    if (number >= 0) unlink(path);
    return own_descriptor(number);
}

static PyObject *receive_descriptor(PyObject *Py_UNUSED(module), PyObject *connection) {
    const int socket_number = PyObject_AsFileDescriptor(connection);
    if (socket_number < 0) return NULL;
    union {
        struct cmsghdr header;
        char bytes[64];
    } control;
    char byte;
    struct iovec data = {&byte, 1};
    struct msghdr message;
    ssize_t received;
    do {
        message = (struct msghdr){.msg_iov = &data,
                                  .msg_iovlen = 1,
                                  .msg_control = &control,
                                  .msg_controllen = CMSG_SPACE(sizeof(int))};
        PyThreadState *state = PyEval_SaveThread();
        received = recvmsg(socket_number, &message, 0);
        PyEval_RestoreThread(state);
    } while (received < 0 && errno == EINTR && PyErr_CheckSignals() == 0);
    if (received < 0) return PyErr_Occurred() ? NULL : raise_errno();

    int number = -1;
    const struct cmsghdr *rights = received ? CMSG_FIRSTHDR(&message) : NULL;
    if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len >= CMSG_LEN(sizeof number))
        memcpy(&number, CMSG_DATA(rights), sizeof number);
    errno = received ? EMFILE : ECONNRESET; // Linux drops a descriptor that there is no room for
    return own_descriptor(number);
}

// Linux can count the users of part of a file. A lock of this kind belongs to one opening of the
// file, and lasts while any process has a mapping made from that opening: through a fork, and not
// past a kill.
#ifdef __linux__
static int open_locked(int file, Py_ssize_t offset, Py_ssize_t size) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    const int opening = open(path, O_RDWR | O_CLOEXEC);
    struct flock lock = {.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = offset, .l_len = size};
    if (opening < 0 || fcntl(opening, SET_DESCRIPTION_LOCK, &lock) == 0) return opening;
    close(opening);
    return -1;
}

static void free_if_unused(int file, Py_ssize_t offset, Py_ssize_t size) {
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = offset, .l_len = size};
    if (fcntl(file, GET_DESCRIPTION_LOCK, &lock) == 0 && lock.l_type == F_UNLCK)
        fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
}
#else
static int open_locked(int Py_UNUSED(file), Py_ssize_t Py_UNUSED(offset),
                       Py_ssize_t Py_UNUSED(size)) {
    errno = ENOSYS;
    return -1;
}

static void free_if_unused(int Py_UNUSED(file), Py_ssize_t Py_UNUSED(offset),
                           Py_ssize_t Py_UNUSED(size)) {
}
#endif

static char *map_aligned(int file, Py_ssize_t offset, size_t size, size_t alignment) {
    const int access = PROT_READ | PROT_WRITE;
    if (alignment <= (size_t)sysconf(_SC_PAGESIZE))
        return mmap(NULL, size, access, MAP_SHARED, file, offset);
    char *reserved = mmap(NULL, size + alignment, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (reserved == MAP_FAILED) return MAP_FAILED;
    const size_t before = -(uintptr_t)reserved % alignment;
    char *start = mmap(reserved + before, size, access, MAP_SHARED | MAP_FIXED, file, offset);
    if (start == MAP_FAILED) {
        munmap(reserved, size + alignment);
        return MAP_FAILED;
    }
    if (before) munmap(reserved, before);
    munmap(start + size, alignment - before);
    return start;
}

static PyObject *mapping_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"file", "offset", "size", "alignment", "counted", "frees", NULL};
    Descriptor *file;
    Py_ssize_t offset, size, alignment;
    int counted, frees;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O!nnn$pp", names, &DescriptorType, &file,
                                     &offset, &size, &alignment, &counted, &frees))
        return NULL;
    Mapping *self = (Mapping *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    const Py_ssize_t page = sysconf(_SC_PAGESIZE);
    self->offset = offset;
    self->size = (Py_ssize_t)(((size_t)size + page - 1) / page * page);

    const int opening = counted ? open_locked(file->number, offset, self->size) : file->number;
    char *address = opening < 0 ? MAP_FAILED : map_aligned(opening, offset, self->size, alignment);
    const int failure = errno;
    if (counted && opening >= 0) close(opening);
    if (address == MAP_FAILED) {
        Py_DECREF(self);
        errno = failure;
        return raise_errno();
    }
    self->address = address;
    if (counted && frees) self->file = (Descriptor *)Py_NewRef(file);
    return (PyObject *)self;
}

static void mapping_dealloc(PyObject *object) {
    Mapping *self = (Mapping *)object;
    // Not at exit, when a framework's threads may still be reading.
    if (self->address && !Py_IsFinalizing()) {
        PyThreadState *state = PyEval_SaveThread();
        munmap(self->address, self->size);
        if (self->file) free_if_unused(number_of(self->file), self->offset, self->size);
        PyEval_RestoreThread(state);
    }
    Py_XDECREF(self->file);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *mapping_address(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromVoidPtr(((Mapping *)self)->address);
}

static PyTypeObject MappingType = {
    STATIC_TYPE,
    .tp_name = "strideway._core.SharedMapping",
    .tp_basicsize = sizeof(Mapping),
    .tp_new = mapping_new,
    .tp_dealloc = mapping_dealloc,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_getset = (PyGetSetDef[]){{"address", mapping_address, NULL, NULL, NULL}, {0}},
};

int add_shared_memory(PyObject *module) {
    static PyMethodDef functions[] = {
        {"memory_file", memory_file, METH_NOARGS, NULL},
        {"temporary_file", temporary_file, METH_O, NULL},
        {"receive_descriptor", receive_descriptor, METH_O, NULL},
        {0},
    };
    if (PyModule_AddType(module, &DescriptorType) < 0) return -1;
    if (PyModule_AddType(module, &MappingType) < 0) return -1;
    return PyModule_AddFunctions(module, functions);
}
