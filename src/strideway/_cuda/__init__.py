"""What a conversion on CUDA needs beyond the plan. None of it is loaded until then."""

from __future__ import annotations

from .. import _core
from .._errors import ConversionError


def driver_summary() -> str:
    try:
        version, count = _core.cuda_driver()
    except ConversionError as error:
        return f"not usable ({error._reasons[0].message.partition(': ')[2]})"
    return f"{version // 1000}.{version % 1000 // 10}, {count} device{'s' * (count != 1)}"
