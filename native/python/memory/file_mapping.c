#include "file_mapping.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <structmember.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static _Atomic(sw_range *) live_mappings; // atomic, so that an empty list needs no lock
static Lock mappings_lock;

FileMapping *file_mapping_at(uintptr_t address) {
    if (!atomic_load_explicit(&live_mappings, memory_order_relaxed)) return NULL;
    LOCK(&mappings_lock);
    const sw_range *range = live_mappings;
    while (range && (address < range->low || address >= range->high))
        range = range->child[address >= range->high]; // mappings never overlap
    PyObject *found = NULL;
    if (range) {
        // Through a weak reference, since another thread may just have dropped the last strong one.
        const FileMapping *mapping = (void *)((uintptr_t)range - offsetof(FileMapping, range));
        PyWeakref_GetRef(mapping->weak_self, &found);
    }
    UNLOCK(&mappings_lock);
    return (FileMapping *)found;
}

int file_mapping_open(const FileMapping *mapping) {
    const int flags = O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK; // the path may now be a pipe
    const int descriptor = open(PyBytes_AS_STRING(mapping->path), flags);
    if (descriptor < 0) return -1;
    // The mapping keeps the inode in use, so no other file can have taken its number.
    struct stat status;
    if (fstat(descriptor, &status) == 0 && status.st_dev == mapping->device &&
        status.st_ino == mapping->inode)
        return descriptor;
    close(descriptor);
    return -1;
}

static PyObject *mapping_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"descriptor", "size", "path", "metadata", NULL};
    int descriptor;
    Py_ssize_t size;
    PyObject *path, *metadata;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "inSO", names, &descriptor, &size, &path,
                                     &metadata))
        return NULL;
    struct stat status;
    if (fstat(descriptor, &status) < 0) return PyErr_SetFromErrno(PyExc_OSError);
    FileMapping *self = (FileMapping *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->path = Py_NewRef(path);
    self->device = status.st_dev;
    self->inode = status.st_ino;
    self->metadata = Py_NewRef(metadata);
    self->weak_self = PyWeakref_NewRef((PyObject *)self, NULL);
    if (!self->weak_self) goto failed;

    void *start = mmap(NULL, (size_t)size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                       descriptor, 0);
    if (start == MAP_FAILED) {
        PyErr_SetFromErrno(PyExc_OSError);
        goto failed;
    }
    self->start = (uintptr_t)start;
    self->size = (size_t)size;
    self->range = (sw_range){.low = self->start, .high = self->start + self->size};
    LOCK(&mappings_lock);
    live_mappings = sw_ranges_insert(live_mappings, &self->range);
    UNLOCK(&mappings_lock);
    return (PyObject *)self;

failed:
    Py_DECREF(self);
    return NULL;
}

static void mapping_dealloc(PyObject *object) {
    FileMapping *self = (FileMapping *)object;
    if (self->start) {
        LOCK(&mappings_lock);
        live_mappings = sw_ranges_remove(live_mappings, &self->range);
        UNLOCK(&mappings_lock);
        munmap((void *)self->start, self->size);
    }
    PyObject_ClearWeakRefs(object);
    Py_XDECREF(self->weak_self);
    Py_DECREF(self->path);
    Py_DECREF(self->metadata);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *mapping_open(PyObject *self, PyObject *Py_UNUSED(argument)) {
    PyThreadState *state = PyEval_SaveThread();
    const int descriptor = file_mapping_open((FileMapping *)self);
    PyEval_RestoreThread(state);
    return descriptor < 0 ? Py_NewRef(Py_None) : PyLong_FromLong(descriptor);
}

static PyTypeObject FileMappingType = {
    STATIC_TYPE,
    .tp_name = "strideway._core.FileMapping",
    .tp_basicsize = sizeof(FileMapping),
    .tp_new = mapping_new,
    .tp_dealloc = mapping_dealloc,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_weaklistoffset = offsetof(FileMapping, weak_references),
    .tp_methods = (PyMethodDef[]){{"open", mapping_open, METH_NOARGS, NULL}, {0}},
    .tp_members =
        (PyMemberDef[]){
            {"start", T_ULONG, offsetof(FileMapping, start), READONLY, NULL},
            {"size", T_ULONG, offsetof(FileMapping, size), READONLY, NULL},
            {"metadata", T_OBJECT, offsetof(FileMapping, metadata), READONLY, NULL},
            {0},
        },
};

static PyObject *core_file_mapping_at(PyObject *Py_UNUSED(module), PyObject *number) {
    const uintptr_t address = (uintptr_t)PyLong_AsVoidPtr(number);
    if (!address && PyErr_Occurred()) return NULL;
    FileMapping *mapping = file_mapping_at(address);
    return mapping ? (PyObject *)mapping : Py_NewRef(Py_None);
}

// Only a hint: a full disk shows when the file is written. Not posix_fallocate, which writes to
// every block of a file system that cannot reserve them, such as many on a network.
static PyObject *core_reserve_file_space(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int descriptor;
    long long size;
    if (!PyArg_ParseTuple(arguments, "iL", &descriptor, &size)) return NULL;
#ifdef FALLOC_FL_KEEP_SIZE
    PyThreadState *state = PyEval_SaveThread();
    fallocate(descriptor, FALLOC_FL_KEEP_SIZE, 0, size);
    PyEval_RestoreThread(state);
#endif
    Py_RETURN_NONE;
}

// Only a hint too: the disk then works while the rest of the file is being made.
static PyObject *core_start_writeback(PyObject *Py_UNUSED(module), PyObject *file) {
    const int descriptor = PyObject_AsFileDescriptor(file);
    if (descriptor < 0) return NULL;
#ifdef SYNC_FILE_RANGE_WRITE
    PyThreadState *state = PyEval_SaveThread();
    sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
    PyEval_RestoreThread(state);
#endif
    Py_RETURN_NONE;
}

int add_file_mapping_functions(PyObject *module) {
    static PyMethodDef functions[] = {
        {"file_mapping_at", core_file_mapping_at, METH_O, NULL},
        {"reserve_file_space", core_reserve_file_space, METH_VARARGS, NULL},
        {"start_writeback", core_start_writeback, METH_O, NULL},
        {0},
    };
    if (PyModule_AddType(module, &FileMappingType) < 0) return -1;
    return PyModule_AddFunctions(module, functions);
}
