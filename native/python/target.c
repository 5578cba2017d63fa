#include "target.h"

#include <structmember.h>

#include "hooks.h"

static PyObject *targets; // by the way that they were spelled: `to`, or (to, device)

int targets_start(void) {
    return (targets = PyDict_New()) ? 0 : -1;
}

void targets_forget(void) {
    PyDict_Clear(targets);
}

// Only names are cached. An example tensor supplies the device too, so it is looked at each time.
Target *target_for(PyObject *to, PyObject *device) {
    const bool is_named = PyUnicode_CheckExact(to) || PyModule_Check(to);
    if (!is_named || (device && !PyUnicode_CheckExact(device)))
        return (Target *)CALL_HOOK("find_target", "OO", to, or_none(device));
    PyObject *key = device ? PyTuple_Pack(2, to, device) : Py_NewRef(to), *target = NULL;
    if (key && PyDict_GetItemRef(targets, key, &target) == 0)
        target = cache_add(targets, key, CALL_HOOK("find_target", "OO", to, or_none(device)));
    Py_XDECREF(key);
    return (Target *)target;
}

static PyObject *target_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"adapter",       "setting", "has_host_devices", "device",
                            "dlpack_device", "restore", "has_sharding",     NULL};
    PyObject *adapter, *setting = Py_None, *device = Py_None, *restore = Py_None;
    sw_dl_device destination = {0, -1};
    int has_host_devices = false, has_sharding = false;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O|$OpO(ii)Op", names, &adapter, &setting,
                                     &has_host_devices, &device, &destination.device_type,
                                     &destination.device_id, &restore, &has_sharding))
        return NULL;
    Target *self = (Target *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->adapter = Py_NewRef(adapter);
    self->setting = setting == Py_None ? NULL : Py_NewRef(setting);
    self->device = device == Py_None ? NULL : Py_NewRef(device);
    self->destination = destination;
    self->has_host_devices = has_host_devices;
    self->restore = restore == Py_None ? NULL : Py_NewRef(restore);
    self->has_sharding = has_sharding;
    return (PyObject *)self;
}

static void target_dealloc(PyObject *object) {
    Target *self = (Target *)object;
    Py_DECREF(self->adapter);
    Py_XDECREF(self->setting);
    Py_XDECREF(self->device);
    Py_XDECREF(self->restore);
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
