#include "target.h"

#include <stdatomic.h>
#include <structmember.h>

#include "../support/hooks.h"
#include "../support/memo.h"
#include "../support/recent.h"

static PyObject *targets;  // by the way that they were spelled: `to`, or a tuple with `device`
static PyObject *examples; // by the type of an example tensor: a Target, or a Memo that gives one
static Recent recent_names;

int targets_start(void) {
    return (targets = PyDict_New()) && (examples = PyDict_New()) ? 0 : -1;
}

void targets_forget(void) {
    PyDict_Clear(targets);
    PyDict_Clear(examples);
    recent_clear(&recent_names);
}

static PyObject *_Atomic own;

Target *own_target(void) {
    PyObject *found = atomic_load(&own);
    if (!found && (found = PyObject_GetAttrString(hooks, "VIEW_TARGET"))) atomic_store(&own, found);
    return (Target *)found;
}

void own_target_forget(void) {
    atomic_store(&own, NULL);
}

static Target *target_of_example(PyObject *example) {
    PyObject *type = (PyObject *)Py_TYPE(example), *known;
    if (PyDict_GetItemRef(examples, type, &known) == 0)
        known = cache_add(examples, type, call_hook("memoise_example", "(O)", example));
    return (Target *)memo_resolve(known, example);
}

// Consumes `key`, which is NULL if it could not be made.
static Target *target_by_key(PyObject *key, PyObject *to, PyObject *device) {
    PyObject *target = NULL;
    const int found = key ? PyDict_GetItemRef(targets, key, &target) : -1;
    if (found == 0 || (found < 0 && key && failure_pending())) { // the device is not hashable
        PyErr_Clear();
        target = call_hook("find_target", "OO", to, or_none(device));
        if (found == 0 && target && ((Target *)target)->is_reusable)
            target = cache_add(targets, key, target);
    }
    Py_XDECREF(key);
    return (Target *)target;
}

Target *target_for(PyObject *to, PyObject *device) {
    const bool is_named = PyUnicode_Check(to) || PyType_Check(to) || PyModule_Check(to);
    if (device) { // beside which only the type of an example counts
        PyObject *key = is_named ? PyTuple_Pack(3, to, Py_TYPE(device), device)
                                 : PyTuple_Pack(4, Py_None, Py_TYPE(to), Py_TYPE(device), device);
        return target_by_key(key, to, device);
    }
    if (!is_named) return target_of_example(to);
    PyObject *target = recent_get(&recent_names, to);
    if (target) return (Target *)target;
    target = (PyObject *)target_by_key(Py_NewRef(to), to, NULL);
    return (Target *)recent_add(&recent_names, to, target);
}

PyObject *target_place(const Target *target, PyObject *x) {
    PyObject *type = (PyObject *)Py_TYPE(x), *known;
    if (PyDict_GetItemRef(target->places, type, &known) == 0)
        known = cache_add(
            target->places, type,
            call_hook("memoise_place", "OOO", x, target->adapter, or_none(target->device)));
    return memo_resolve(known, x);
}

static PyObject *target_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"adapter",      "setting",       "has_host_devices",
                            "device",       "dlpack_device", "annotate",
                            "has_sharding", "is_reusable",   NULL};
    PyObject *adapter, *setting = Py_None, *device = Py_None, *annotate = Py_None;
    sw_dl_device destination = {0, -1};
    int has_host_devices = false, has_sharding = false, is_reusable = true;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O|$OpO(ii)Opp", names, &adapter,
                                     &setting, &has_host_devices, &device, &destination.device_type,
                                     &destination.device_id, &annotate, &has_sharding,
                                     &is_reusable))
        return NULL;
    Target *self = (Target *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->adapter = Py_NewRef(adapter);
    self->setting = setting == Py_None ? NULL : Py_NewRef(setting);
    self->device = device == Py_None ? NULL : Py_NewRef(device);
    self->destination = destination;
    self->has_host_devices = has_host_devices;
    self->annotate = annotate == Py_None ? NULL : Py_NewRef(annotate);
    self->has_sharding = has_sharding;
    self->is_reusable = is_reusable;
    if (!(self->places = PyDict_New())) Py_CLEAR(self);
    return (PyObject *)self;
}

static void target_dealloc(PyObject *object) {
    Target *self = (Target *)object;
    Py_DECREF(self->adapter);
    Py_XDECREF(self->setting);
    Py_XDECREF(self->device);
    Py_XDECREF(self->annotate);
    Py_XDECREF(self->places);
    Py_TYPE(object)->tp_free(object);
}

static PyMemberDef members[] = {
    {"adapter", T_OBJECT, offsetof(Target, adapter), READONLY, NULL},
    {"device", T_OBJECT, offsetof(Target, device), READONLY, NULL},
    {0},
};

PyTypeObject TargetType = {
    STATIC_TYPE,
    .tp_name = "strideway._core.Target",
    .tp_basicsize = sizeof(Target),
    .tp_dealloc = target_dealloc,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_members = members,
    .tp_new = target_new,
};
