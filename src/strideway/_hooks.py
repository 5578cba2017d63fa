"""Everything that the C core calls or reads, by these names. It imports no Python code itself."""

from ._process import lazy_attributes

# Compilers that trace every Python frame, by module, and the decorator that stops each.
OPT_OUTS = {"torch._dynamo": "disable"}

# By the module that defines them, which is imported when one is first needed.
_HOOKS = {
    "_adapter.dlpack": ("export_failed", "misplaced", "not_a_capsule"),
    "_adapter.protocols": ("ANY_READER",),
    "_convert.options": (
        "VIEW_TARGET",
        "find_dtype",
        "find_flag",
        "find_target",
        "memoise_example",
        "memoise_place",
    ),
    "_convert.registry": ("find_reader",),
    "_convert.routes": ("find_route", "is_already_there"),
    "_convert.trees.dtype_by_path": ("DTypeByPath",),
    "_convert.trees.kinds": ("role_of",),
    "_convert.trees.left_behind": ("warn_unconverted", "with_own_fix"),
    "_convert.trees.limits": ("check_repeats", "has_cycle", "too_deep", "weak_holder"),
    "_convert.trees.nodes": ("is_tree",),
    "_convert.trees.visit": ("leave_or_raise", "visit", "visit_alone"),
    "_copy.cuda.streams": ("export_for", "find_current_stream", "find_stream", "wait_for_device"),
    "_frameworks": ("is_immutable_library",),
    "_fill.adapters": ("note_writes",),
    "_fill.copying": ("copy_tree_into",),
    "_fill.routes": ("FILL_TARGET", "WANTED_DTYPES", "find_write_route"),
    "_fill.stacking": ("stack_items",),
    "_inspect.copies": ("copied",),
    "_inspect.explain": ("explained", "plan_of_failure", "plan_of_same", "plan_with_copier"),
    "_model.devices": ("device_name",),
    "_plan.failures": (
        "bad_capsule",
        "failed",
        "rejected",
        "too_large",
        "unknown_dtype",
        "unreadable",
    ),
    "_plan.paths": ("at_path", "path_step"),
    "_plan.wording": ("overflowed", "refused"),
    "_process.signals": ("is_interrupt",),
    "_tensor.interfaces": (
        "array_interface",
        "as_array",
        "copy_of",
        "cuda_array_interface",
        "tensor_repr",
    ),
    "_tensor.pickling": ("load_tensor", "reduce_tensor"),
}


__getattr__ = lazy_attributes(globals(), _HOOKS)
