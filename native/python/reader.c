#include "reader.h"

#include "arguments.h"
#include "hooks.h"

static PyObject *readers;  // type -> Reader or None
static PyObject *tag_name; // of the attribute that holds a weak reference to an Owner

int readers_start(void) {
    readers = PyDict_New();
    tag_name = PyUnicode_InternFromString("_strideway_owner");
    return readers && tag_name ? 0 : -1;
}

void readers_forget(void) {
    PyDict_Clear(readers);
}

PyObject *reader_of_type(PyObject *object) {
    return look_up(readers, (PyObject *)Py_TYPE(object), "find_reader");
}

Reader *reader_for(PyObject *object) {
    PyObject *reader = reader_of_type(object);
    if (reader == Py_None) Py_SETREF(reader, PyObject_GetAttrString(hooks, "ANY_READER"));
    return (Reader *)reader;
}

// The outcomes of the fast route. FAILED has an exception set.
enum { FAILED = -1, READ = 0, DECLINED = 1 };

static PyObject *ask(const Guard *guard, PyObject *object) {
    PyObject *question = guard->question;
    if (guard->arguments)
        return PyObject_Vectorcall(question, &PyTuple_GET_ITEM(guard->arguments, 0),
                                   PyTuple_GET_SIZE(guard->arguments), NULL);
    if (Py_TYPE(question)->tp_descr_set)
        return Py_TYPE(question)->tp_descr_get(question, object, NULL);
    return PyObject_CallOneArg(question, object);
}

static int pass_guards(const Reader *reader, PyObject *object, sw_dtype dtype) {
    for (const Guard *guard = reader->guards; guard < reader->guards + reader->guard_count;
         guard++) {
        if (!(guard->dtypes >> dtype & 1)) continue;
        PyObject *value = ask(guard, object);
        if (!value) return FAILED;
        const bool passes = value == guard->expected;
        Py_DECREF(value);
        if (!passes) return DECLINED;
    }
    return READ;
}

static int call_for_size(PyObject *object, PyObject *method, size_t *size) {
    PyObject *number = PyObject_CallOneArg(method, object);
    if (!number) return -1;
    *size = PyLong_AsSize_t(number);
    Py_DECREF(number);
    return *size == (size_t)-1 && PyErr_Occurred() ? -1 : 0;
}

// A storage can shrink under its tensors, so the view is checked against it.
static int hold_storage(const Reader *reader, PyObject *object, Source *source) {
    PyObject *storage = PyObject_CallOneArg(reader->storage, object);
    if (!storage) return FAILED;
    size_t address, size;
    int outcome = FAILED;
    if (call_for_size(storage, reader->storage_address, &address) == 0 &&
        call_for_size(storage, reader->storage_size, &size) == 0) {
        const sw_view *view = &source->view;
        const bool inside =
            view->count == 0 || (address && address <= view->low && view->high - address <= size);
        outcome = inside ? source_keep(source, storage) : DECLINED;
    }
    Py_DECREF(storage);
    return outcome;
}

static int read_by_protocol(const Reader *reader, PyObject *object, Source *source) {
    switch (reader->protocol) {
    case PROTOCOL_TENSOR: return read_tensor(source, object);
    case PROTOCOL_CAPSULE: return read_bare_capsule(source, object);
    case PROTOCOL_NDARRAY: return read_ndarray(source, object);
    case PROTOCOL_BUFFER: return read_buffer(source, object);
    case PROTOCOL_EXCHANGE_API:
        return (reader->storage ? read_exchange_unowned : read_exchange)(source, object,
                                                                         reader->api);
    default: return DECLINED;
    }
}

static int read_fast(const Reader *reader, PyObject *object, Source *source) {
    int outcome = read_by_protocol(reader, object, source);
    if (outcome == READ) outcome = pass_guards(reader, object, source->view.dtype);
    if (outcome == READ && reader->storage) outcome = hold_storage(reader, object, source);
    return outcome;
}

static int read_in_python(PyObject *function, PyObject *object, Source *source,
                          const Request *request) {
    PyObject *tensor = PyObject_CallOneArg(function, object);
    if (tensor && !Py_IS_TYPE(tensor, &TensorType))
        tensor = CALL_HOOK("export_for", "NOOO", tensor, request->target->adapter,
                           or_none(request->target->device), or_none(request->stream));
    if (!tensor) return FAILED;
    const int outcome = read_tensor(source, tensor);
    Py_DECREF(tensor);
    // That Tensor was made just now, so its owner is no sign of an earlier visit, unless a fence.
    source->returning = outcome == READ && source->owner->holds == HOLDS_FENCE;
    return outcome;
}

static int rejoin_by_tag(const Reader *reader, PyObject *object, Source *source) {
    PyObject *bearer = reader->storage ? source->owner->object : object, *tag, *owner;
    if (!bearer) return 0;
    const int found = PyObject_GetOptionalAttr(bearer, tag_name, &tag);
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
    PyObject *bearer =
        reader->storage ? PyObject_CallOneArg(reader->storage, result) : Py_NewRef(result);
    PyObject *tag = bearer ? PyWeakref_NewRef((PyObject *)owner, NULL) : NULL;
    const int status = tag ? PyObject_SetAttr(bearer, tag_name, tag) : -1;
    Py_XDECREF(tag);
    Py_XDECREF(bearer);
    return status;
}

int reader_read(Reader *reader, PyObject *object, Source *source, const Request *request) {
    source_init(source);
    PyObject *look = request->explains ? reader->look : NULL;
    int outcome = look ? DECLINED : read_fast(reader, object, source);
    if (outcome != READ && reader->fallback && (outcome == DECLINED || failure_pending())) {
        PyErr_Clear();
        source_clear(source, false);
        source_init(source);
        outcome = read_in_python(look ? look : reader->fallback, object, source, request);
    }
    if (outcome == READ && reader->tagged) outcome = rejoin_by_tag(reader, object, source);
    if (outcome != READ) {
        reword_failure("unreadable", (PyObject *)Py_TYPE(object));
        source_clear(source, false);
        return -1;
    }
    if (reader->immutable) source->access = ACCESS_IMMUTABLE;
    const bool says_nothing =
        source->access == ACCESS_IMMUTABLE || source->access == ACCESS_UNSTATED;
    if (!says_nothing) return 0;
    if (is_tracked_read_only(&source->view)) {
        if (source->access == ACCESS_IMMUTABLE) source->marks |= MARK_ALSO_IMMUTABLE;
        source->access = ACCESS_READ_ONLY;
    }
    if (!source->returning && !access_allows_writes(source->access))
        source->owner->writable = false;
    return 0;
}

static int parse_guards(Reader *self, PyObject *guards) {
    if (PyTuple_GET_SIZE(guards) > MAX_GUARDS) {
        PyErr_Format(PyExc_ValueError, "a reader has at most %d guards", MAX_GUARDS);
        return -1;
    }
    for (; self->guard_count < PyTuple_GET_SIZE(guards); self->guard_count++) {
        PyObject *guard = PyTuple_GET_ITEM(guards, self->guard_count);
        self->guards[self->guard_count] = (Guard){
            .question = field_of(guard, "question"),
            .expected = or_none(field_of(guard, "expected")),
            .arguments = field_of(guard, "arguments"),
            .dtypes = (unsigned)integer_field_of(guard, "dtypes"),
        };
    }
    return PyErr_Occurred() ? -1 : 0;
}

static int parse_storage(Reader *self, PyObject *storage) {
    self->storage = field_of(storage, "of");
    self->storage_address = field_of(storage, "address");
    self->storage_size = field_of(storage, "size");
    return PyErr_Occurred() ? -1 : 0;
}

static PyObject *reader_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"adapter", "protocol",  "api",    "fallback", "guards",
                            "storage", "immutable", "tagged", "look",     NULL};
    Reader *self = (Reader *)type->tp_alloc(type, 0);
    PyObject *api = Py_None, *guards = NULL, *storage = NULL;
    if (!self ||
        !PyArg_ParseTupleAndKeywords(arguments, keywords, "O|$iOOO!OppO", names, &self->adapter,
                                     &self->protocol, &api, &self->fallback, &PyTuple_Type, &guards,
                                     &storage, &self->immutable, &self->tagged, &self->look))
        goto failed;
    self->arguments =
        Py_BuildValue("ON", arguments, keywords ? PyDict_Copy(keywords) : PyDict_New());
    if (!self->arguments || (guards && parse_guards(self, guards) < 0) ||
        (storage && parse_storage(self, storage) < 0))
        goto failed;

    self->api = exchange_api_from(api);
    const bool has_api = self->api && (!storage || self->api->dltensor_from_py_object_no_sync);
    if (self->protocol == PROTOCOL_EXCHANGE_API && !has_api) self->protocol = PROTOCOL_NONE;
    const bool may_decline = self->protocol == PROTOCOL_NONE || self->guard_count || storage;
    if (self->fallback || !may_decline) return (PyObject *)self;
    PyErr_SetString(PyExc_ValueError, "this reader needs a fallback");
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
