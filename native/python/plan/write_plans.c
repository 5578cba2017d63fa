#include "write_plans.h"

#include <stdatomic.h>

#include "../support/hooks.h"
#include "planned.h"

// The Target that stands for existing memory, and a tuple of each dtype as a Request holds it.
static PyObject *_Atomic any_target, *_Atomic wanted_dtypes;

static int fetch(PyObject *_Atomic *place, const char *name) {
    PyObject *found = atomic_load(place);
    if (!found && (found = PyObject_GetAttrString(hooks, name))) atomic_store(place, found);
    return found ? 0 : -1;
}

int write_plans_start(void) {
    return fetch(&any_target, "FILL_TARGET") || fetch(&wanted_dtypes, "WANTED_DTYPES") ? -1 : 0;
}

Request request_for_reading(PyObject *stream) {
    return (Request){.target = (Target *)atomic_load(&any_target), .stream = stream};
}

Tensor *read_side(Reader *reader, PyObject *object, PyObject *stream) {
    const Request request = request_for_reading(stream);
    Source source;
    if (reader_read(reader, object, &source, &request) < 0) return NULL;
    PyObject *tensor = tensor_from_source(&source);
    source_clear(&source, tensor != NULL);
    return (Tensor *)tensor;
}

static int read_setting(Request *request) {
    if (!request->target->setting) return 0;
    PyObject *setting = PyObject_CallNoArgs(request->target->setting);
    const long value = setting ? PyLong_AsLong(setting) : -1;
    Py_XDECREF(setting);
    request->setting = (uint8_t)value;
    return value == -1 && PyErr_Occurred() ? -1 : 0;
}

PyObject *plan_side(const Tensor *tensor, Purpose purpose, Target *target, sw_dtype dtype) {
    Request request = {
        .target = target ? target : (Target *)atomic_load(&any_target),
        .dtype =
            dtype < SW_DTYPE_COUNT ? PyTuple_GET_ITEM(atomic_load(&wanted_dtypes), dtype) : NULL,
    };
    if (read_setting(&request) < 0) return NULL;
    Route *route = route_for_write(tensor, &request, purpose);
    if (!route) return NULL;
    PyObject *decision =
        route->step == STEP_REFUSE
            ? raise_returned(
                  call_hook("refused", "(N)", planned_tensor(route->decision, &tensor->view)))
            : Py_NewRef(route->decision);
    Py_DECREF(route);
    return decision;
}
