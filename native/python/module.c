// The entry points of strideway._core.
#include "convert/converter.h"
#include "convert/trees.h"
#include "cuda/calls.h"
#include "export/constructors.h"
#include "export/tensor_methods.h"
#include "memory/file_mapping.h"
#include "memory/ndarray_allocator.h"
#include "memory/shared_memory.h"
#include "plan/planned.h"
#include "read/describe.h"
#include "read/ndarray.h"
#include "support/hooks.h"
#include "support/memo.h"
#include "support/settings.h"
#include "support/untraced.h"
#include "tensor/pin.h"
#include "tensor/release.h"
#include "tree/leaves.h"
#include "write/fill.h"
#include "write/stack.h"

#include "../core/copy/dispatch.h"
#include "../core/platform.h"

PyDoc_STRVAR(
    convert_doc,
    "convert($module, /, x, to, *, copy=None, dtype=None, device=None, writable=None, "
    "stream=None, contiguous=False)\n--\n\n"
    "Give a tensor, or a tree of them, to the framework `to`.\n"
    "\n"
    "It shares memory if the target can use it, and otherwise copies once.\n"
    "\n"
    "to          A framework's name, module or tensor class, or an example tensor.\n"
    "copy        False raises CopyRequiredError where it would copy. True gives an\n"
    "            independent, row-major copy.\n"
    "dtype       Casts, and checks that every value fits. In a tree it casts the leaves of\n"
    "            its kind. A dict from paths to dtypes casts those leaves, of any kind.\n"
    "device      Where the result goes. None keeps the device.\n"
    "writable    True if you will write to the result, and False if you will not.\n"
    "stream      The CUDA stream that will use the result. None is the target's current one.\n"
    "contiguous  True gives a row-major result, and copies only if it must.\n"
    "\n"
    "It raises ConversionError if it cannot give the right values. In a tree, leaves that\n"
    "are or hold arrays but cannot be converted give one UnconvertedWarning.\n"
    "\n"
    ">>> weight = torch.ones(2)\n"
    ">>> params = sw.convert({'weight': weight, 'name': 'gain'}, 'jax')\n"
    ">>> params\n"
    "{'weight': Array([1., 1.], dtype=float32), 'name': 'gain'}\n"
    ">>> sw.may_share_memory(params['weight'], weight)\n"
    "True");

static PyObject *convert(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                         PyObject *keywords) {
    if (is_traced()) return call_untraced(module, "convert", arguments, count, keywords);
    Request request;
    PyObject *x;
    release_queued();
    if (request_parse(&request, &x, arguments, count, keywords) < 0) return NULL;
    PyObject *result = convert_any(x, &request);
    request_clear(&request);
    return result;
}

static PyObject *explain(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                         PyObject *keywords) {
    if (is_traced()) return call_untraced(module, "explain", arguments, count, keywords);
    Request request;
    PyObject *x;
    release_queued();
    if (request_parse(&request, &x, arguments, count, keywords) < 0) return NULL;
    request.explains = true;
    PyObject *result = explain_any(x, &request);
    request_clear(&request);
    return result;
}

PyDoc_STRVAR(view_doc, "view($module, x, /)\n--\n\n"
                       "A Tensor over the memory of `x`, which may be of any framework.\n"
                       "\n"
                       "It never copies. Where the memory does not hold plain values, as\n"
                       "after a lazy negation, it raises CopyRequiredError. For those, use\n"
                       "`sw.convert(x, 'strideway')`.\n"
                       "\n"
                       ">>> sw.view(torch.ones(2, 3)).strides\n(12, 4)");

// The reader for a call that only looks at `x`, and the request of such a call.
static Reader *reader_for_view(PyObject *x, Request *request) {
    *request = (Request){.target = own_target(), .copy = NO};
    return request->target ? reader_for(x) : NULL;
}

static PyObject *view(PyObject *module, PyObject *x) {
    if (is_traced()) return call_untraced(module, "view", &x, 1, NULL);
    release_queued();
    Request request;
    Reader *reader = reader_for_view(x, &request);
    PyObject *result = reader ? convert_tensor(x, reader, &request) : NULL;
    Py_XDECREF(reader);
    return result;
}

static PyObject *read_raw(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *x, *stream = NULL;
    if (!PyArg_UnpackTuple(arguments, "read_raw", 1, 2, &x, &stream)) return NULL;
    Request request;
    Reader *reader = reader_for_view(x, &request);
    request.stream = stream;
    PyObject *tensor = reader ? reader_read_tensor(reader, x, &request) : NULL;
    Py_XDECREF(reader);
    return tensor;
}

static PyObject *span(PyObject *module, PyObject *x) {
    if (is_traced()) return call_untraced(module, "span", &x, 1, NULL);
    Source source;
    Request request;
    Reader *reader = reader_for_view(x, &request);
    const int status = reader ? reader_read(reader, x, &source, &request) : -1;
    Py_XDECREF(reader);
    if (status < 0) return NULL;
    PyObject *result =
        Py_BuildValue("(ii)KKN", source.view.device.device_type, source.view.device.device_id,
                      (unsigned long long)source.view.low, (unsigned long long)source.view.high,
                      tensor_from_source(&source));
    source_clear(&source, false);
    return result;
}

static PyObject *core_convert_each(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                                   Py_ssize_t count) {
    if (count != 2 || !Py_IS_TYPE(arguments[1], &StructureType))
        return PyErr_Format(PyExc_TypeError, "takes a list and a Structure");
    return convert_each(arguments[0], (Structure *)arguments[1]);
}

static PyObject *find_target(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                             Py_ssize_t count) {
    if (count != 2) return PyErr_Format(PyExc_TypeError, "takes 2 arguments");
    return (PyObject *)target_for(arguments[0], arguments[1] == Py_None ? NULL : arguments[1]);
}

// The way into a public function that is written in Python.
static PyObject *enter(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    if (count < 1) return PyErr_Format(PyExc_TypeError, "takes a function");
    if (is_traced()) return call_untraced(module, "enter", arguments, count, NULL);
    release_queued();
    return PyObject_Vectorcall(arguments[0], arguments + 1, (size_t)count - 1, NULL);
}

static PyObject *is_exchange_api(PyObject *Py_UNUSED(module), PyObject *capsule) {
    return PyBool_FromLong(exchange_api_from(capsule) != NULL);
}

static PyObject *has_buffer(PyObject *Py_UNUSED(module), PyObject *type) {
    return PyBool_FromLong(PyType_Check(type) &&
                           PyType_GetSlot((PyTypeObject *)type, Py_bf_getbuffer));
}

static PyObject *install(PyObject *Py_UNUSED(module), PyObject *policy) {
    Py_XSETREF(hooks, Py_NewRef(policy));
    own_target_forget(); // that of an interpreter which has ended
    Py_RETURN_NONE;
}

// CPython gives a later interpreter a copy of this module's dict, and does not initialise it again.
static int64_t home_interpreter;

static PyObject *check_interpreter(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(argument)) {
    if (PyInterpreterState_GetID(PyInterpreterState_Get()) == home_interpreter) Py_RETURN_NONE;
    return PyErr_Format(PyExc_ImportError,
                        "Strideway cannot be imported in this sub-interpreter, because another "
                        "interpreter of the process has loaded it.\n"
                        "  fix: use it in the main interpreter, or in another process");
}

static PyObject *memory_limit(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyLong_FromSize_t(sw_memory_limit());
}

static PyObject *forget_lookups(PyObject *module, PyObject *unused) {
    readers_forget();
    flatten_forget();
    requests_forget();
    targets_forget();
    return forget_routes(module, unused);
}

static PyObject *kernels(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(argument)) {
    PyObject *names = PyList_New(0);
    for (int i = 0; names && sw_kernel_name(i); i++) {
        PyObject *name = PyUnicode_FromString(sw_kernel_name(i));
        if (!name || PyList_Append(names, name) < 0) Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return names;
}

static PyObject *use_kernel(PyObject *Py_UNUSED(module), PyObject *argument) {
    const char *name = PyUnicode_AsUTF8(argument), *before = sw_kernel_in_use();
    if (!name) return NULL;
    return sw_use_kernel(name)
               ? PyUnicode_FromString(before)
               : PyErr_Format(PyExc_ValueError, "this processor has no kernel %R", argument);
}

static PyObject *fail_allocation_after(PyObject *Py_UNUSED(module), PyObject *argument) {
    const long successes = PyLong_AsLong(argument);
    return PyErr_Occurred() ? NULL : PyLong_FromLong(sw_fail_allocation_after(successes));
}

static PyMethodDef functions[] = {
    {"convert", AS_METHOD(convert), METH_FASTCALL | METH_KEYWORDS, convert_doc},
    {"explain", AS_METHOD(explain), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"view", view, METH_O, view_doc},
    {"span", span, METH_O, NULL},
    {"read_raw", read_raw, METH_VARARGS, NULL},
    {"convert_each", AS_METHOD(core_convert_each), METH_FASTCALL, NULL},
    {"target_for", AS_METHOD(find_target), METH_FASTCALL, NULL},
    {"dtype_for", dtype_for, METH_O, NULL},
    {"enter", AS_METHOD(enter), METH_FASTCALL, NULL},
    {"forget_lookups", forget_lookups, METH_NOARGS, NULL},
    {"is_exchange_api", is_exchange_api, METH_O, NULL},
    {"has_buffer", has_buffer, METH_O, NULL},
    {"install", install, METH_O, NULL},
    {"check_interpreter", check_interpreter, METH_NOARGS, NULL},
    {"memory_limit", memory_limit, METH_NOARGS, NULL},
    {"load_numpy", load_numpy, METH_O, NULL},
    {"numpy_allocator", numpy_allocator, METH_VARARGS, NULL},
    {"set_numpy_allocator", set_numpy_allocator, METH_O, NULL},
    {"forget_routes", forget_routes, METH_NOARGS, NULL},
    {"kernels", kernels, METH_NOARGS, NULL},
    {"use_kernel", use_kernel, METH_O, NULL},
    {"fail_allocation_after", fail_allocation_after, METH_O, NULL},
    {0},
};

static PyObject *dtype_table(void) {
    PyObject *table = PyTuple_New(SW_DTYPE_COUNT);
    for (sw_dtype dtype = 0; table && dtype < SW_DTYPE_COUNT; dtype++) {
        const sw_dtype_info *info = &sw_dtypes[dtype];
        PyObject *row = Py_BuildValue("sCiNN", info->name, info->kind, info->size,
                                      PyBool_FromLong(sw_dtype_casts(dtype)),
                                      PyBool_FromLong(info->format != NULL));
        if (row)
            PyTuple_SET_ITEM(table, dtype, row);
        else
            Py_CLEAR(table);
    }
    return table;
}

static int fill(PyObject *module) {
    home_interpreter = PyInterpreterState_GetID(PyInterpreterState_Get());
    PyTypeObject *types[] = {&ReaderType,    &ReadSpecType, &MemoType,   &CallType,
                             &PrototypeType, &RouteType,    &TargetType, &PlannedTensorType,
                             &StructureType, &FillType};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(types); i++) {
        if (PyModule_AddType(module, types[i]) < 0) return -1;
    }
    PyMethodDef *groups[] = {cuda_functions,   fill_functions, flatten_functions,
                             gather_functions, leaf_functions, settings_functions,
                             stack_functions};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(groups); i++) {
        if (PyModule_AddFunctions(module, groups[i]) < 0) return -1;
    }
    PyObject *table = dtype_table();
    const bool filled = table && PyModule_AddObjectRef(module, "DTYPES", table) == 0 &&
                        add_enums(module) == 0 && add_tensor_type(module) == 0 &&
                        add_describe_functions(module) == 0 &&
                        add_file_mapping_functions(module) == 0 && add_shared_memory(module) == 0 &&
                        PyType_Ready(&OwnerType) == 0 && PyType_Ready(&GatherListType) == 0 &&
                        readers_start() == 0 && targets_start() == 0 && requests_start() == 0 &&
                        pins_start() == 0 && structures_start() == 0 && flatten_start() == 0 &&
                        converters_start() == 0 && release_start() == 0;
    Py_XDECREF(table);
    return filled ? 0 : -1;
}

PyMODINIT_FUNC PyInit__core(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "strideway._core",
                                     .m_size = -1, .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && fill(module) < 0) Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    if (module) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
