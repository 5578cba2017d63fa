"""What goes into one file, laid out and checked before any byte is written."""

from __future__ import annotations

from typing import BinaryIO

from .. import _core
from .._errors import ConversionError
from .._plan.paths import located
from .layout import lay_out
from .leaves import Leaf
from .values import VALUES_KEY, Value, encode

_WRITEBACK_BYTES = 8 << 20


class Contents:
    def __init__(
        self, tensors: dict[str, Leaf], values: dict[str, Value], metadata: dict[str, str]
    ) -> None:
        self.tensors, self.values = tensors, values
        fields = metadata | {VALUES_KEY: encode(values)} if values else metadata
        self._header, self._order = lay_out([leaf.item for leaf in tensors.values()], fields)
        self.size = len(self._header) + sum(item.nbytes for item in self._order)

    def write_to(self, file: BinaryIO) -> None:
        file.write(self._header)
        pending = 0
        for item in self._order:
            try:
                self.tensors[item.name].write_to(file)
            except ConversionError as error:
                located(error, item.name)
                raise
            if (pending := pending + item.nbytes) >= _WRITEBACK_BYTES:
                _core.start_writeback(file.fileno())
                pending = 0
