// A decision, with the numbers of the one tensor that it was made for. Messages quote them, and the
// planner never sees them. It does not keep the tensor's memory alive.
#pragma once

#include "../support/compat.h"

#include "../../core/view.h"

extern PyTypeObject PlannedTensorType;

PyObject *planned_tensor(PyObject *decision, const sw_view *view);
