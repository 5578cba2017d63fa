// The one exporter: canonical DLPack tensors whose deleter is safe on any thread and at exit.
#pragma once

#include "../tensor/owner.h"

#define LEGACY_NAME "dltensor"
#define VERSIONED_NAME "dltensor_versioned"
#define EXCHANGE_NAME "dlpack_exchange_api"

// The view has no SW_SPLIT_STRIDE.
sw_dl_versioned *export_versioned(const sw_view *view, Owner *owner, uint64_t flags);
PyObject *export_capsule(const sw_view *view, Owner *owner, bool versioned, uint64_t flags);

// Makes a framework's tensor through its C exchange API.
PyObject *export_through(const sw_dl_api *api, const sw_view *view, Owner *owner);

// If `holder` holds a tensor that was exported here, the owner behind it, borrowed. Else NULL.
PyObject *owner_behind_export(const Owner *holder);
