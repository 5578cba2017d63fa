#include "pin.h"

#include "../support/memo.h"

// It is kept as an attribute of the storage, so that the spare is made only once.
typedef struct {
    PyObject_HEAD
    PyObject *spare; // None if there is nothing to swap
    size_t address, size;
    Py_ssize_t users;
    bool is_swapped;
} Pin;

static void pin_dealloc(PyObject *self) {
    Py_XDECREF(((Pin *)self)->spare);
    PyObject_Free(self);
}

static PyTypeObject PinType = {
    STATIC_TYPE,
    .tp_name = "strideway._core.Pin",
    .tp_basicsize = sizeof(Pin),
    .tp_dealloc = pin_dealloc,
    .tp_flags = Py_TPFLAGS_DEFAULT,
};

static PyObject *attribute;

int pins_start(void) {
    return (attribute = PyUnicode_InternFromString("_strideway_pin")) ? PyType_Ready(&PinType) : -1;
}

int storage_number(PyObject *api, int field, PyObject *storage, size_t *number) {
    PyObject *value = call_getter(PyTuple_GET_ITEM(api, field), storage);
    if (!value) return -1;
    *number = PyLong_AsSize_t(value);
    Py_DECREF(value);
    return *number == (size_t)-1 && PyErr_Occurred() ? -1 : 0;
}

static int swap(Pin *pin, PyObject *api, PyObject *storage) {
    if (pin->spare == Py_None) return 0;
    PyObject *arguments[] = {storage, pin->spare};
    PyObject *done = PyObject_Vectorcall(PyTuple_GET_ITEM(api, STORAGE_SWAP), arguments, 2, NULL);
    Py_XDECREF(done);
    pin->is_swapped ^= done != NULL;
    return done ? 0 : -1;
}

static int find_pin(PyObject *storage, size_t address, size_t size, Pin **pin) {
    PyObject *found;
    if (PyObject_GetOptionalAttr(storage, attribute, &found) < 0) return -1;
    const bool fits = found && Py_IS_TYPE(found, &PinType) && ((Pin *)found)->address == address &&
                      ((Pin *)found)->size == size;
    *pin = fits ? (Pin *)found : NULL;
    if (!fits) Py_XDECREF(found);
    return 0;
}

static Pin *pin_of(PyObject *api, PyObject *storage, size_t address, size_t size) {
    Pin *pin;
    if (find_pin(storage, address, size, &pin) < 0 || pin) return PyErr_Occurred() ? NULL : pin;
    PyObject *spare = PyObject_CallOneArg(PyTuple_GET_ITEM(api, STORAGE_SPARE), storage);
    // That was Python code, during which another thread may have made one.
    if (!spare || find_pin(storage, address, size, &pin) < 0 || pin ||
        !(pin = PyObject_New(Pin, &PinType))) {
        Py_XDECREF(spare);
        return PyErr_Occurred() ? NULL : pin;
    }
    pin->spare = spare;
    pin->address = address;
    pin->size = size;
    pin->users = 0;
    pin->is_swapped = false;
    if (PyObject_SetAttr(storage, attribute, (PyObject *)pin) < 0) Py_CLEAR(pin);
    return pin;
}

PyObject *pin_acquire(PyObject *api, PyObject *storage, size_t address, size_t size) {
    Pin *pin;
    Py_BEGIN_CRITICAL_SECTION(storage);
    pin = pin_of(api, storage, address, size);
    if (pin && !pin->is_swapped && swap(pin, api, storage) < 0) Py_CLEAR(pin);
    if (pin) pin->users++;
    Py_END_CRITICAL_SECTION();
    return (PyObject *)pin;
}

static int unpin(Pin *pin, PyObject *api, PyObject *storage) {
    enum { ITSELF_AND_ONE_TENSOR = 2 };
    size_t address, uses;
    // Another tensor may be a framework's own export, which meant to forbid a resize for good.
    if (storage_number(api, STORAGE_USES, storage, &uses) < 0) return -1;
    if (uses > ITSELF_AND_ONE_TENSOR) return 0;
    if (storage_number(api, STORAGE_ADDRESS, storage, &address) < 0) return -1;
    if (address == pin->address) return swap(pin, api, storage);
    pin->address = 0; // it has moved, and nobody needs the old memory any more
    Py_SETREF(pin->spare, Py_NewRef(Py_None));
    return 0;
}

void pin_release(PyObject *object, PyObject *api, PyObject *storage) {
    Pin *pin = (Pin *)object;
    PyObject *in_flight = PyErr_GetRaisedException();
    Py_BEGIN_CRITICAL_SECTION(storage);
    // After a failure the spare keeps the memory, for as long as the storage lives.
    if (--pin->users == 0 && pin->spare != Py_None && unpin(pin, api, storage) < 0) PyErr_Clear();
    Py_END_CRITICAL_SECTION();
    if (in_flight) PyErr_SetRaisedException(in_flight);
    Py_DECREF(pin);
}
