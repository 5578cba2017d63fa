"""Everything that the C core calls or reads, by these names. It imports no Python code itself."""

from ._process import lazy_attributes

# Compilers that trace every Python frame, by module, and the decorator that stops each.
OPT_OUTS = {"torch._dynamo": "disable"}

# By the module that defines them, which is imported when one is first needed.
_HOOKS = {
    "_adapter.composites": ("read_pieces",),
    "_adapter.dlpack": ("export_failed", "misplaced", "not_a_capsule"),
    "_adapter.protocols": ("ANY_READER",),
    "_convert.by_path": ("dtypes_by_path",),
    "_convert.options": (
        "VIEW_TARGET",
        "find_dtype",
        "find_flag",
        "find_target",
        "memoise_example",
        "memoise_place",
    ),
    "_convert.registry": ("find_reader",),
    "_convert.routes": ("find_route", "find_write_route", "is_already_there"),
    "_cuda.streams": ("export_for", "find_current_stream", "find_stream", "wait_for_device"),
    "_fill.items": ("no_items", "unlike_leaves", "unlike_shapes"),
    "_fill.matching": ("unequal_shapes",),
    "_fill.padding": ("padding_does_not_fit",),
    "_fill.stacking": ("snapshot",),
    "_fill.values": ("bad_number",),
    "_frameworks": ("is_immutable_library",),
    "_inspect.copies": ("copied",),
    "_inspect.explain": ("completed_plan", "explained", "plan_of_failure", "plan_of_same"),
    "_model.devices": ("device_name",),
    "_plan.failures": (
        "bad_capsule",
        "failed",
        "rejected",
        "too_large",
        "unknown_dtype",
        "unreadable",
    ),
    "_plan.paths": ("located", "path_step"),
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
    "_tree.kinds": ("role_of",),
    "_tree.leaves": (
        "bad_tree",
        "find_leaf_reader",
        "note_extras",
        "rebuild_failed",
        "unless_left_behind",
        "weak_holder",
    ),
    "_tree.left_behind": ("warn_unconverted", "with_own_fix"),
    "_tree.nodes": ("open_node",),
}


__getattr__ = lazy_attributes(globals(), _HOOKS)
