#include "dlpack.h"

#include <stdatomic.h>

#include "../tensor/release.h"

// One allocation: both kinds of header, the pending release, then the shape and the strides.
typedef struct {
    union {
        sw_dl_legacy legacy;
        sw_dl_versioned versioned;
    };
    Release release;
    atomic_int holders; // 2 while export_through waits to learn whether the consumer took it
    int64_t extents[];
} Export;

static void let_go(Export *export) {
    if (atomic_load_explicit(&export->holders, memory_order_acquire) == 1 ||
        atomic_fetch_sub(&export->holders, 1) == 1)
        release_anywhere(&export->release);
}

static void delete_legacy(sw_dl_legacy *managed) {
    let_go(managed->manager_ctx);
}

static void delete_versioned(sw_dl_versioned *managed) {
    let_go(managed->manager_ctx);
}

static Export *export_new(const sw_view *view, Owner *owner, bool versioned, uint64_t flags) {
    Export *export = sw_malloc(sizeof *export + 2 * (size_t)view->ndim * sizeof(int64_t));
    if (!export) return (Export *)PyErr_NoMemory();
    export->release = (Release){.object = Py_NewRef(owner), .memory = export};
    atomic_init(&export->holders, 1);
    if (versioned) {
        export->versioned.version = (sw_dl_version){SW_DL_MAJOR, SW_DL_MINOR};
        export->versioned.manager_ctx = export;
        export->versioned.deleter = delete_versioned;
        export->versioned.flags = flags | (sw_dtype_padded(view->dtype) ? SW_DL_SUBBYTE_PADDED : 0);
    } else {
        export->legacy.manager_ctx = export;
        export->legacy.deleter = delete_legacy;
    }
    sw_view_to_dlpack(view, versioned ? &export->versioned.dl_tensor : &export->legacy.dl_tensor,
                      export->extents);
    return export;
}

sw_dl_versioned *export_versioned(const sw_view *view, Owner *owner, uint64_t flags) {
    return (sw_dl_versioned *)export_new(view, owner, true, flags);
}

static void delete_unless_consumed(PyObject *capsule) {
    const char *name = PyCapsule_GetName(capsule);
    if (name && (!strcmp(name, LEGACY_NAME) || !strcmp(name, VERSIONED_NAME)))
        let_go(PyCapsule_GetPointer(capsule, name));
}

PyObject *export_capsule(const sw_view *view, Owner *owner, bool versioned, uint64_t flags) {
    Export *export = export_new(view, owner, versioned, flags);
    if (!export) return NULL;
    PyObject *capsule =
        PyCapsule_New(export, versioned ? VERSIONED_NAME : LEGACY_NAME, delete_unless_consumed);
    if (!capsule) let_go(export);
    return capsule;
}

// The specification passes ownership even when the import fails, but not every consumer then calls
// the deleter. A second hold keeps the export alive long enough to see whether it did.
PyObject *export_through(const sw_dl_api *api, const sw_view *view, Owner *owner) {
    Export *export = export_new(view, owner, true, 0);
    if (!export) return NULL;
    atomic_init(&export->holders, 2);
    void *result = NULL;
    if (api->managed_tensor_to_py_object_no_sync(&export->versioned, &result) == 0 && result) {
        let_go(export);
        return result;
    }
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_BufferError, "the C exchange API refused it");
    release_anywhere(&export->release);
    return NULL;
}

PyObject *owner_behind_export(const Owner *holder) {
    if (holder->holds == HOLDS_VERSIONED && holder->versioned->deleter == delete_versioned)
        return ((Export *)holder->versioned->manager_ctx)->release.object;
    if (holder->holds == HOLDS_LEGACY && holder->legacy->deleter == delete_legacy)
        return ((Export *)holder->legacy->manager_ctx)->release.object;
    return NULL;
}
