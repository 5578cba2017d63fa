// The entry points of strideway._core.
#include "export/constructors.h"
#include "convert/batch.h"
#include "support/memo.h"
#include "convert/convert.h"
#include "support/hooks.h"
#include "write/host_copy.h"
#include "cuda/calls.h"
#include "read/describe.h"
#include "write/fill_calls.h"
#include "memory/file_mapping.h"
#include "plan/planned.h"
#include "read/ndarray.h"
#include "tensor/release.h"
#include "memory/shared_memory.h"
#include "export/tensor_methods.h"
#include "support/untraced.h"

#include "../core/copy/dispatch.h"
#include "../core/pages.h"
#include "../core/platform.h"

static Request view_request = {.copy = NO};

// The reader for a call that makes `view_request`, whose target is fetched at first need.
static Reader *reader_for_view(PyObject *x) {
    static Lock lock;
    LOCK(&lock);
    const bool is_ready = view_request.target;
    UNLOCK(&lock);
    if (is_ready) return reader_for(x);
    PyObject *target = PyObject_GetAttrString(hooks, "VIEW_TARGET");
    if (!target) return NULL;
    LOCK(&lock);
    if (!view_request.target) view_request.target = (Target *)Py_NewRef(target);
    UNLOCK(&lock);
    Py_DECREF(target);
    return reader_for(x);
}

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

static PyObject *view(PyObject *module, PyObject *x) {
    if (is_traced()) return call_untraced(module, "view", &x, 1, NULL);
    release_queued();
    Reader *reader = reader_for_view(x);
    PyObject *result = reader ? convert_tensor(x, reader, &view_request) : NULL;
    Py_XDECREF(reader);
    return result;
}

static PyObject *span(PyObject *module, PyObject *x) {
    if (is_traced()) return call_untraced(module, "span", &x, 1, NULL);
    Source source;
    Reader *reader = reader_for_view(x);
    const int status = reader ? reader_read(reader, x, &source, &view_request) : -1;
    Py_XDECREF(reader);
    if (status < 0) return NULL;
    PyObject *result = Py_BuildValue(
        "(ii)KKO", source.view.device.device_type, source.view.device.device_id,
        (unsigned long long)source.view.low, (unsigned long long)source.view.high, source.owner);
    source_clear(&source, false);
    return result;
}

static PyObject *read_raw(PyObject *Py_UNUSED(module), PyObject *x) {
    Source source;
    Reader *reader = reader_for_view(x);
    const int status = reader ? reader_read(reader, x, &source, &view_request) : -1;
    Py_XDECREF(reader);
    if (status < 0) return NULL;
    PyObject *tensor = tensor_from_source(&source);
    source_clear(&source, tensor != NULL);
    return tensor;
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
    Py_CLEAR(view_request.target); // that of an interpreter which has ended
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

static PyObject *configure(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_ssize_t alignment, cache_bytes;
    int threads;
    if (!PyArg_ParseTuple(arguments, "nin", &alignment, &threads, &cache_bytes)) return NULL;
    settings.alignment = (size_t)alignment;
    settings.threads = threads;
    sw_pages_limit_cache((size_t)cache_bytes);
    Py_RETURN_NONE;
}

static PyObject *memory_limit(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyLong_FromSize_t(sw_memory_limit());
}

static PyObject *forget_lookups(PyObject *module, PyObject *unused) {
    readers_forget();
    walks_forget();
    requests_forget();
    targets_forget();
    return forget_routes(module, unused);
}

static PyObject *set_watching(PyObject *Py_UNUSED(module), PyObject *watching) {
    settings.watching = watching == Py_True;
    Py_RETURN_NONE;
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
    {"read_raw", read_raw, METH_O, NULL},
    {"copy_into", core_copy_into, METH_VARARGS, NULL},
    {"unpack_bits", core_unpack_bits, METH_VARARGS, NULL},
    {"forget_lookups", forget_lookups, METH_NOARGS, NULL},
    {"is_exchange_api", is_exchange_api, METH_O, NULL},
    {"has_buffer", has_buffer, METH_O, NULL},
    {"install", install, METH_O, NULL},
    {"check_interpreter", check_interpreter, METH_NOARGS, NULL},
    {"configure", configure, METH_VARARGS, NULL},
    {"memory_limit", memory_limit, METH_NOARGS, NULL},
    {"load_numpy", load_numpy, METH_O, NULL},
    {"numpy_allocator", numpy_allocator, METH_VARARGS, NULL},
    {"set_numpy_allocator", set_numpy_allocator, METH_O, NULL},
    {"set_watching", set_watching, METH_O, NULL},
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
                             &WalkType,      &BatchType};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(types); i++) {
        if (PyModule_AddType(module, types[i]) < 0) return -1;
    }
    PyObject *table = dtype_table();
    const bool filled =
        table && PyModule_AddObjectRef(module, "DTYPES", table) == 0 && add_enums(module) == 0 &&
        add_tensor_type(module) == 0 && add_describe_functions(module) == 0 &&
        add_file_mapping_functions(module) == 0 && add_shared_memory(module) == 0 &&
        PyModule_AddFunctions(module, cuda_functions) == 0 &&
        PyModule_AddFunctions(module, fill_functions) == 0 && PyType_Ready(&OwnerType) == 0 &&
        readers_start() == 0 && targets_start() == 0 && requests_start() == 0 &&
        walks_start() == 0 && release_start() == 0;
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
