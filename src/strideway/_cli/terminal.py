"""What the commands' output has in common."""

from __future__ import annotations

from rich import box
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn
from rich.table import Table
from rich.text import Text

from .._errors import printable

_STYLES = {
    "pass": "green",
    "share": "green",
    "copy": "yellow",
    "maybe": "yellow",
    "refuse": "cyan",
    "wrong": "bold red",
    "crash": "bold magenta",
    "skip": "dim",
}


def width() -> int:
    console = Console()
    return console.width if console.is_terminal else max(console.width, 120)


def show(*lines: RenderableType) -> None:
    """What a framework says is never markup, and a file or a pipe gets no padding."""
    console = Console(markup=False, highlight=False, emoji=False)
    if console.is_terminal:
        console.print(Group(*lines))
        return
    console.width = width()
    with console.capture() as captured:
        console.print(Group(*lines))
    for line in captured.get().splitlines():
        print(line.rstrip())


def progress() -> Progress:
    """On standard error, and only for a terminal."""
    errors = Console(stderr=True)
    columns = SpinnerColumn(), BarColumn(), MofNCompleteColumn()
    label = TextColumn("{task.description}", markup=False)
    return Progress(*columns, label, console=errors, transient=True, disable=not errors.is_terminal)


def table(*header: str, wraps: int = 1) -> Table:
    """Only the last `wraps` columns give way to a narrow terminal."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, name in enumerate(header):
        made.add_column(name, no_wrap=number < len(header) - wraps, overflow="fold")
    return made


def plain(text: str, style: str = "") -> Text:
    """For what a framework has said, which may hold control characters."""
    return Text(printable(text), style)


def finding(heading: Text, *rows: tuple[str, str]) -> RenderableType:
    """A heading, and labelled sentences below it."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, sentence in rows:
        grid.add_row(label, plain(sentence))
    return Group(heading, Padding(grid, (0, 0, 1, 2), expand=False))


def coloured(verdict: str) -> Text:
    return Text.assemble((verdict, _STYLES.get(verdict, "")))
