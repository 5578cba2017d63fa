#include "reader.h"

#include "../support/hooks.h"
#include "../support/memo.h"
#include "../support/recent.h"
#include "../tensor/pin.h"
#include "composite.h"

static PyObject *readers; // type -> Reader or None
static Recent recent_readers;
static PyObject *tag_name; // of the attribute that holds a weak reference to an Owner

int readers_start(void) {
    readers = PyDict_New();
    tag_name = PyUnicode_InternFromString("_strideway_owner");
    return readers && tag_name && cuda_reader_start() == 0 && composites_start() == 0
               ? dlpack_reader_start()
               : -1;
}

void readers_forget(void) {
    PyDict_Clear(readers);
    recent_clear(&recent_readers);
}

PyObject *reader_of_type(PyObject *object) {
    PyObject *type = (PyObject *)Py_TYPE(object), *reader = recent_get(&recent_readers, type);
    return reader ? reader
                  : recent_add(&recent_readers, type, look_up(readers, type, "find_reader"));
}

Reader *reader_for(PyObject *object) {
    PyObject *reader = reader_of_type(object);
    if (reader == Py_None) Py_SETREF(reader, PyObject_GetAttrString(hooks, "ANY_READER"));
    return (Reader *)reader;
}

// The source's owner has just been made, and holds a storage. That can shrink under its tensors, so
// the view is checked against it.
static Outcome hold_storage(const Reader *reader, Source *source) {
    Owner *owner = source->owner;
    size_t address, size;
    if (storage_number(reader->storage, STORAGE_ADDRESS, owner->object, &address) < 0 ||
        storage_number(reader->storage, STORAGE_SIZE, owner->object, &size) < 0)
        return READ_FAILED;
    const sw_view *view = &source->view;
    if (view->count && !(address && address <= view->low && view->high - address <= size))
        return READ_DECLINED;
    owner->holds = HOLDS_STORAGE;
    owner->storage.api = Py_NewRef(reader->storage);
    owner->storage.pin = NULL;
    owner->storage.address = address;
    owner->storage.size = size;
    return READ_DONE;
}

static int read_any(PyObject *object, Source *source, const Request *request) {
    Reader *reader = reader_for(object);
    const int status = reader ? reader_read(reader, object, source, request) : -1;
    Py_XDECREF(reader);
    return status;
}

static Outcome read_in_c(const Reader *reader, PyObject *object, Source *source,
                         const Request *request) {
    PyObject *found = memo_resolve(Py_NewRef(reader->spec), object);
    if (!found) return READ_FAILED;
    const ReadSpec *spec = Py_IS_TYPE(found, &ReadSpecType) ? (ReadSpec *)found : NULL;
    Outcome outcome = !spec ? READ_DECLINED
                      : spec->protocol == PROTOCOL_COMPOSITE
                          ? read_composite(source, object, read_any, request)
                          : read_by_spec(spec, object, source, !reader->storage, request);
    Py_DECREF(found);
    if (outcome != READ_DONE || !reader->storage) return outcome;
    PyObject *storage = call_getter(PyTuple_GET_ITEM(reader->storage, STORAGE_OF), object);
    outcome =
        storage && source_keep(source, storage) == 0 ? hold_storage(reader, source) : READ_FAILED;
    Py_XDECREF(storage);
    return outcome;
}

static Outcome read_in_python(PyObject *function, PyObject *object, Source *source,
                              const Request *request) {
    PyObject *tensor = PyObject_CallOneArg(function, object);
    if (tensor && !Py_IS_TYPE(tensor, &TensorType))
        tensor = call_hook("export_for", "NOOO", tensor, request->target->adapter,
                           or_none(request->target->device), or_none(request->stream));
    if (!tensor) return READ_FAILED;
    const Outcome outcome = read_tensor(source, tensor);
    Py_DECREF(tensor);
    // That Tensor was made just now, so its owner is no sign of an earlier visit, unless a fence.
    source->returning = outcome == READ_DONE && source->owner->holds == HOLDS_FENCE;
    return outcome;
}

// A class's own `__getattr__` would take microseconds to say that there is none.
static int find_tag(PyObject *bearer, PyObject **tag) {
    const PyTypeObject *type = Py_TYPE(bearer);
    if (type->tp_getattro == PyObject_GenericGetAttr || !type->tp_dictoffset)
        return PyObject_GetOptionalAttr(bearer, tag_name, tag);
    PyObject *attributes = PyObject_GenericGetDict(bearer, NULL);
    const int found = attributes ? PyDict_GetItemRef(attributes, tag_name, tag) : -1;
    Py_XDECREF(attributes);
    return found;
}

static int rejoin_by_tag(const Reader *reader, PyObject *object, Source *source) {
    PyObject *bearer = reader->storage ? source->owner->object : object, *tag, *owner;
    if (!bearer) return 0;
    const int found = find_tag(bearer, &tag);
    if (found <= 0) return found;
    if (PyWeakref_CheckRef(tag) && PyWeakref_GetRef(tag, &owner) > 0) {
        source_rejoin(source, owner);
        Py_DECREF(owner);
    }
    Py_DECREF(tag);
    return 0;
}

int reader_tag(Reader *reader, PyObject *result, Owner *owner, bool returning) {
    // Making a storage object costs as much as the conversion. A chain takes more than one visit,
    // so the first goes without.
    if (!reader->tagged || (reader->storage && !returning)) return 0;
    PyObject *bearer = reader->storage
                           ? call_getter(PyTuple_GET_ITEM(reader->storage, STORAGE_OF), result)
                           : Py_NewRef(result);
    PyObject *tag = bearer ? PyWeakref_NewRef((PyObject *)owner, NULL) : NULL;
    const int status = tag ? PyObject_SetAttr(bearer, tag_name, tag) : -1;
    Py_XDECREF(tag);
    Py_XDECREF(bearer);
    return status;
}

int reader_read(Reader *reader, PyObject *object, Source *source, const Request *request) {
    source_init(source);
    PyObject *look = request->explains ? reader->look : NULL;
    Outcome outcome = look ? READ_DECLINED : read_in_c(reader, object, source, request);
    if (reader->fallback &&
        (outcome == READ_DECLINED || (outcome == READ_FAILED && failure_pending()))) {
        PyErr_Clear();
        source_clear(source, false);
        source_init(source);
        outcome = read_in_python(look ? look : reader->fallback, object, source, request);
        if (outcome == READ_DONE && reader->storage && !look)
            outcome = hold_storage(reader, source);
    }
    if (outcome == READ_DONE && reader->tagged) outcome = rejoin_by_tag(reader, object, source);
    if (outcome == READ_DECLINED) PyErr_SetString(PyExc_BufferError, "its reader has no fallback");
    if (outcome != READ_DONE) {
        reword_failure("unreadable", (PyObject *)Py_TYPE(object));
        source_clear(source, false);
        return -1;
    }
    if (source->owner->is_numpys) source->marks |= MARK_NUMPY_OWNED;
    if (reader->immutable) source->access = ACCESS_IMMUTABLE;
    const bool says_nothing =
        source->access == ACCESS_IMMUTABLE || source->access == ACCESS_UNSTATED;
    if (!says_nothing) return 0;
    if (is_tracked(&source->view, TRACKED_READ_ONLY)) {
        if (source->access == ACCESS_IMMUTABLE) source->marks |= MARK_ALSO_IMMUTABLE;
        source->access = ACCESS_READ_ONLY;
    }
    if (!source->returning && !access_allows_writes(source->access))
        source->owner->writable = false;
    return 0;
}

PyObject *reader_read_tensor(Reader *reader, PyObject *object, const Request *request) {
    Source source;
    if (reader_read(reader, object, &source, request) < 0) return NULL;
    PyObject *tensor = tensor_from_source(&source);
    source_clear(&source, tensor != NULL);
    return tensor;
}

static PyObject *reader_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"adapter", "spec",      "fallback", "look",
                            "storage", "immutable", "tagged",   NULL};
    Reader *self = (Reader *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->spec = Py_None;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O|O$OOO!pp", names, &self->adapter,
                                     &self->spec, &self->fallback, &self->look, &PyTuple_Type,
                                     &self->storage, &self->immutable, &self->tagged))
        goto failed;
    self->arguments =
        Py_BuildValue("ON", arguments, keywords ? PyDict_Copy(keywords) : PyDict_New());
    if (self->storage && PyTuple_GET_SIZE(self->storage) != STORAGE_FIELDS)
        PyErr_SetString(PyExc_TypeError, "expected a Storage");
    else if (self->arguments)
        return (PyObject *)self;
failed:
    Py_XDECREF(self);
    return NULL;
}

static void reader_dealloc(PyObject *self) {
    Py_XDECREF(((Reader *)self)->arguments);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject ReaderType = {
    STATIC_TYPE,
    .tp_name = "strideway._core.Reader",
    .tp_basicsize = sizeof(Reader),
    .tp_dealloc = reader_dealloc,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = reader_new,
};
