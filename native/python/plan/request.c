#include "request.h"

#include "../support/arguments.h"
#include "../support/hooks.h"

enum { X, TO, COPY, DTYPE, DEVICE, WRITABLE, STREAM, CONTIGUOUS, PARAMETERS };

static Signature signature = {
    .required = 2,
    .spellings = {"x", "to", "copy", "dtype", "device", "writable", "stream", "contiguous"}};
static PyObject *dtypes; // by the way that they were spelled

int requests_start(void) {
    return signature_start(&signature) == 0 && (dtypes = PyDict_New()) ? 0 : -1;
}

void requests_forget(void) {
    PyDict_Clear(dtypes);
}

static int parse_choice(PyObject *const *values, int parameter, Choice *choice) {
    PyObject *value = values[parameter];
    *choice = !value ? UNSET : value == Py_True ? YES : NO;
    if (!value || PyBool_Check(value)) return 0;
    PyObject *flag = call_hook("find_flag", "OO", signature.names[parameter], value);
    if (!flag) return -1;
    *choice = flag == Py_True ? YES : NO;
    Py_DECREF(flag);
    return 0;
}

PyObject *dtype_for(PyObject *Py_UNUSED(module), PyObject *spelled) {
    PyObject *dtype = look_up(dtypes, spelled, "find_dtype");
    // It may not be hashable.
    if (dtype || !PyErr_ExceptionMatches(PyExc_TypeError) || !failure_pending()) return dtype;
    PyErr_Clear();
    return call_hook("find_dtype", "(O)", spelled);
}

static int find_dtype(Request *request, PyObject *dtype) {
    if (PyDict_Check(dtype))
        return (request->dtypes_by_path = call_hook("dtypes_by_path", "(O)", dtype)) ? 0 : -1;
    return (request->dtype = dtype_for(NULL, dtype)) ? 0 : -1;
}

static int read_setting(Request *request) {
    PyObject *function = request->target->setting;
    if (!function) return 0;
    PyObject *setting = PyObject_CallNoArgs(function);
    if (!setting) return -1;
    const long value = PyLong_AsLong(setting);
    Py_DECREF(setting);
    request->setting = (uint8_t)value;
    return value == -1 && PyErr_Occurred() ? -1 : 0;
}

int request_parse(Request *request, PyObject **x, PyObject *const *arguments, Py_ssize_t count,
                  PyObject *keywords) {
    PyObject *values[PARAMETERS] = {0};
    Choice contiguous;
    *request = (Request){0};
    if (signature_bind(&signature, values, arguments, count, keywords) < 0 ||
        parse_choice(values, COPY, &request->copy) < 0 ||
        parse_choice(values, WRITABLE, &request->writable) < 0 ||
        parse_choice(values, CONTIGUOUS, &contiguous) < 0)
        return -1;
    request->contiguous = contiguous == YES;
    if (!(request->target = target_for(values[TO], values[DEVICE])) ||
        (values[DTYPE] && find_dtype(request, values[DTYPE]) < 0) ||
        (values[STREAM] && !(request->stream = call_hook("find_stream", "(O)", values[STREAM]))) ||
        read_setting(request) < 0) {
        request_clear(request);
        return -1;
    }
    *x = values[X];
    return 0;
}

static Choice choice_of(PyObject *value) {
    return value == Py_None ? UNSET : value == Py_True ? YES : NO;
}

int request_from_record(Request *request, PyObject **x, PyObject *record) {
    if (PyTuple_GET_SIZE(record) < 7 || !Py_IS_TYPE(PyTuple_GET_ITEM(record, 1), &TargetType))
        return PyErr_SetString(PyExc_TypeError, "expected a Conversion"), -1;
    PyObject *const *fields = &PyTuple_GET_ITEM(record, 0);
    *x = fields[0];
    *request = (Request){.target = (Target *)fields[1],
                         .dtype = fields[2] == Py_None ? NULL : fields[2],
                         .copy = choice_of(fields[3]),
                         .writable = choice_of(fields[4]),
                         .stream = fields[5] == Py_None ? NULL : fields[5],
                         .contiguous = fields[6] == Py_True};
    return read_setting(request);
}

void request_clear(Request *request) {
    Py_CLEAR(request->target);
    Py_CLEAR(request->dtype);
    Py_CLEAR(request->dtypes_by_path);
    Py_CLEAR(request->stream);
}

PyObject *choice_object(Choice choice) {
    return choice == UNSET ? Py_None : choice == YES ? Py_True : Py_False;
}
