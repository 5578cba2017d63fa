#include "numbers.h"

#include "../support/hooks.h"
#include "../support/numpy_api.h"

static sw_dtype read_integer(PyObject *x, Number *number) {
    int overflow;
    number->integer = PyLong_AsLongLongAndOverflow(x, &overflow);
    if (!overflow) return number->integer == -1 && PyErr_Occurred() ? SW_DTYPE_COUNT : SW_INT64;
    PyObject *integer = PyNumber_Index(x);
    if (!integer) return SW_DTYPE_COUNT;
    number->natural = PyLong_AsUnsignedLongLong(integer);
    if (PyErr_Occurred()) {
        PyErr_Clear();
        raise_returned(call_hook("bad_number", "sO", "large", integer));
    }
    Py_DECREF(integer);
    return PyErr_Occurred() ? SW_DTYPE_COUNT : SW_UINT64;
}

sw_dtype read_number(PyObject *x, Number *number) {
    if (PyLong_CheckExact(x)) return read_integer(x, number);
    if (PyBool_Check(x) || (PyArray_API && PyArray_IsScalar(x, Bool))) {
        number->truth = PyObject_IsTrue(x) > 0;
        return SW_BOOL;
    }
    if (PyLong_Check(x) || (PyArray_API && PyArray_IsScalar(x, Integer)))
        return read_integer(x, number);
    if (PyFloat_Check(x) || (PyArray_API && PyArray_IsScalar(x, Floating))) {
        number->parts[0] = PyFloat_AsDouble(x);
        return number->parts[0] == -1 && PyErr_Occurred() ? SW_DTYPE_COUNT : SW_FLOAT64;
    }
    if (PyComplex_Check(x) || (PyArray_API && PyArray_IsScalar(x, ComplexFloating))) {
        const Py_complex value = PyComplex_AsCComplex(x);
        *number = (Number){.parts = {value.real, value.imag}};
        return PyErr_Occurred() ? SW_DTYPE_COUNT : SW_COMPLEX128;
    }
    raise_returned(call_hook("bad_number", "sO", "other", x));
    return SW_DTYPE_COUNT;
}

bool is_exact_as_float(sw_dtype dtype, const Number *number) {
    if (dtype != SW_INT64 && dtype != SW_UINT64) return true;
    const uint64_t size =
        dtype == SW_INT64 && number->integer < 0 ? -number->natural : number->natural;
    return !size || size >> __builtin_ctzll(size) < (uint64_t)1 << 53;
}

typedef struct {
    const sw_view *view;
    char *next;
    sw_dtype wider; // what the list must be read again as
} Cursor;

static int rank_of(sw_dtype dtype) {
    return dtype == SW_BOOL      ? 0
           : dtype == SW_INT64   ? 1
           : dtype == SW_UINT64  ? 2
           : dtype == SW_FLOAT64 ? 3
                                 : 4;
}

// Returns 1 if the number is of a wider kind than the view.
static int store(Cursor *cursor, PyObject *x) {
    const sw_dtype dtype = cursor->view->dtype;
    Number number;
    sw_dtype own = read_number(x, &number);
    if (own == SW_DTYPE_COUNT) return -1;
    if (rank_of(own) > rank_of(dtype)) return cursor->wider = own, 1;
    if (own == SW_BOOL && dtype != SW_BOOL) own = SW_INT64, number.integer = number.truth;
    if (own != dtype &&
        (dtype == SW_UINT64 ? number.integer < 0 : !is_exact_as_float(own, &number)))
        return raise_returned(call_hook("bad_number", "sOi", "mixed", x, dtype)), -1;
    if (rank_of(own) < rank_of(SW_FLOAT64) && rank_of(dtype) >= rank_of(SW_FLOAT64))
        number.parts[0] = own == SW_INT64 ? (double)number.integer : (double)number.natural;
    if (own != dtype) number.parts[1] = 0;
    memcpy(cursor->next, &number, (size_t)sw_itemsize(dtype));
    cursor->next += sw_itemsize(dtype);
    return 0;
}

static bool is_sequence(PyObject *x) {
    return PyList_Check(x) || PyTuple_Check(x) || PyRange_Check(x);
}

// Most token ids are integers of one digit, which need no call.
static inline bool read_small_integer(PyObject *x, int64_t *value) {
#if PY_VERSION_HEX >= 0x030C0000
    if (!PyLong_CheckExact(x) || !PyUnstable_Long_IsCompact((PyLongObject *)x)) return false;
    *value = PyUnstable_Long_CompactValue((PyLongObject *)x);
#else
    if (!PyLong_CheckExact(x) || Py_SIZE(x) < -1 || Py_SIZE(x) > 1) return false;
    *value = Py_SIZE(x) ? Py_SIZE(x) * (int64_t)((PyLongObject *)x)->ob_digit[0] : 0;
#endif
    return true;
}

// Stores the leading numbers that have the view's own type. No Python code runs meanwhile.
static Py_ssize_t store_plain(Cursor *cursor, PyObject *list) {
    Py_ssize_t done = 0;
    Py_BEGIN_CRITICAL_SECTION(list);
    PyObject *const *items = PySequence_Fast_ITEMS(list);
    const Py_ssize_t count =
        Py_MIN(PySequence_Fast_GET_SIZE(list), cursor->view->shape[cursor->view->ndim - 1]);
    char *to = cursor->next;
    int64_t integer;
    if (cursor->view->dtype == SW_INT64) {
        for (; done < count && read_small_integer(items[done], &integer); done++)
            memcpy(to + 8 * done, &integer, 8);
    } else if (cursor->view->dtype == SW_FLOAT64) {
        for (; done < count && PyFloat_CheckExact(items[done]); done++)
            memcpy(to + 8 * done, &((PyFloatObject *)items[done])->ob_fval, 8);
    }
    Py_END_CRITICAL_SECTION();
    cursor->next += 8 * done;
    return done;
}

static int store_all(Cursor *cursor, PyObject *x, int axis) {
    const sw_view *view = cursor->view;
    if (!is_sequence(x) || PyObject_Size(x) != view->shape[axis]) {
        if (!PyErr_Occurred()) raise_returned(call_hook("bad_number", "sO", "ragged", Py_None));
        return -1;
    }
    const bool is_last = axis + 1 == view->ndim;
    int status = 0;
    for (Py_ssize_t i = is_last && !PyRange_Check(x) ? store_plain(cursor, x) : 0;
         status == 0 && i < view->shape[axis]; i++) {
        PyObject *item = PySequence_GetItem(x, i);
        status = !item ? -1 : is_last ? store(cursor, item) : store_all(cursor, item, axis + 1);
        Py_XDECREF(item);
    }
    return status;
}

// The first number gives the shape, and a guess at the dtype.
static int measure(PyObject *list, sw_view *view) {
    PyObject *x = Py_NewRef(list);
    sw_error error;
    view->ndim = 0;
    view->dtype = SW_BOOL;
    while (x && is_sequence(x)) {
        if (!sw_check_rank(view->ndim + 2, &error)) {
            Py_DECREF(x);
            return raise_error(&error);
        }
        view->shape[view->ndim] = PyObject_Size(x);
        Py_SETREF(x, view->shape[view->ndim++] > 0 ? PySequence_GetItem(x, 0) : NULL);
    }
    Number number;
    if (x) view->dtype = read_number(x, &number);
    Py_XDECREF(x);
    return PyErr_Occurred() ? -1 : 0;
}

int read_numbers(PyObject *list, Arena *arena, sw_view *view) {
    if (measure(list, view) < 0) return -1;
    view->device = (sw_dl_device){SW_DL_CPU, 0};
    for (;;) {
        sw_error error;
        view->data = (char *)1; // any address will do until the size is known
        if (!sw_view_validate(view, false, &error)) return raise_error(&error);
        Cursor cursor = {view, arena_take(arena, (size_t)sw_view_nbytes(view)), SW_BOOL};
        if (!cursor.next) return -1;
        sw_view_place(view, cursor.next);
        const int status = store_all(&cursor, list, 0);
        if (status <= 0) return status;
        view->dtype = cursor.wider;
    }
}
