"""Draws a table for a terminal and for a notebook."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ._errors import Reason, printable


def size_text(nbytes: int) -> str:
    if nbytes < 1024:
        return f"{nbytes} B"
    power = min((nbytes.bit_length() - 1) // 10, 6)
    return f"{nbytes / 1024**power:.1f} {'KMGTPE'[power - 1]}iB"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


class Table(NamedTuple):
    title: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    numeric: Sequence[str] = ()  # the columns that are set to the right
    notes: Sequence[Reason] = ()  # shown below the rows

    def as_text(self) -> str:
        lines = [self.title]
        if self.rows:
            lines += ["", *self._text_rows()]
        if self.rows and self.notes:
            lines.append("")
        for label, message, fix in self.notes:
            lines += [f"{label}: {message}", f"  fix: {fix}"]
        return "\n".join(map(printable, lines))

    def _text_rows(self) -> list[str]:
        # A key may hold a newline or a terminal's escape code.
        rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in self.rows]
        widths = [max(map(len, column)) for column in zip(self.header, *rows, strict=True)]
        return [
            "  ".join(
                cell.rjust(width) if name in self.numeric else cell.ljust(width)
                for cell, width, name in zip(row, widths, self.header, strict=True)
            ).rstrip()
            for row in (self.header, ["-" * width for width in widths], *rows)
        ]

    def as_html(self) -> str:
        from html import escape

        def row_of(tag: str, cells: Sequence[str]) -> str:
            sides = ("right" if name in self.numeric else "left" for name in self.header)
            inner = "".join(
                f'<{tag} style="text-align: {side}">{escape(cell)}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )
            return f"<tr>{inner}</tr>"

        parts = [f"<p><b>{escape(self.title)}</b></p>"]
        if self.rows:
            body = "".join(row_of("td", row) for row in self.rows)
            parts.append(
                f"<table><thead>{row_of('th', self.header)}</thead><tbody>{body}</tbody></table>"
            )
        parts += (
            f"<p><b>{escape(label)}</b>: {escape(message)}<br>fix: <code>{escape(fix)}</code></p>"
            for label, message, fix in self.notes
        )
        return printable(f"<div>{''.join(parts)}</div>")


class Tabular:
    """Shows itself as the table that `_table` gives."""

    __slots__ = ()

    def _table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._table().as_text()

    def _repr_html_(self) -> str:
        return self._table().as_html()
