"""Parses one side of a rule, such as `layer.{i}.{p=q|k|v}.weight: (heads d) in`."""

from __future__ import annotations

import re
from typing import NamedTuple

ELLIPSIS = "..."

_PATH_TOKEN = re.compile(
    r"\\(?P<escaped>.)|\[(?P<index>-?\d+|\{[^{}]*\})\]|(?P<placeholder>\{[^{}]*\})|.", re.DOTALL
)
_AXES_TOKEN = re.compile(r"[()]|[^\s()]+")


class Mistake(Exception):
    def __init__(self, text: str, column: int, problem: str, fix: str) -> None:
        self.text, self.column, self.problem, self.fix = text, column, problem, fix


class Placeholder(NamedTuple):
    name: str
    words: tuple[str, ...] = ()
    is_rest: bool = False  # it stands for whole parts, each with the dot before it


Group = tuple[str, ...]  # the axes that one axis of a tensor is made of, from the outermost


class Side(NamedTuple):
    text: str
    path: tuple[str | Placeholder, ...]  # every part starts with a dot, the first one too
    placeholders: dict[str, Placeholder]
    axes: tuple[Group | str, ...]  # the only str is an ELLIPSIS outside parentheses
    axis_names: tuple[str, ...]
    columns: dict[str, int]  # where each name stands in the text


def parse(text: str) -> Side:
    """A side without axes has `...`."""
    columns: dict[str, int] = {}
    path, end = _parse_path(text, columns)
    placeholders: dict[str, Placeholder] = {}
    for each in path:
        if isinstance(each, Placeholder) and placeholders.setdefault(each.name, each) != each:
            problem = f"{{{each.name}}} is written in two ways"
            raise Mistake(text, columns[each.name], problem, "write it alike, or rename one")
    if end == len(text):
        return Side(text, path, placeholders, (ELLIPSIS,), (ELLIPSIS,), columns | {ELLIPSIS: end})
    axes = _parse_axes(text, end + 1, columns)
    names = tuple(name for name in columns if name not in placeholders)
    return Side(text, path, placeholders, axes, names, columns)


def _parse_path(text: str, columns: dict[str, int]) -> tuple[tuple[str | Placeholder, ...], int]:
    """Also returns where the path ends."""
    start, end = len(text) - len(text.lstrip()), len(text)
    tokens = []
    for token in _PATH_TOKEN.finditer(text, start):
        if token[0] == ":":
            end = token.start()
            break
        tokens.append(token)
    while tokens and tokens[-1][0].isspace():
        tokens.pop()
    if not tokens:
        raise Mistake(text, start, "a path is missing", 'write one, such as "norm.weight"')

    path: list[str | Placeholder] = [] if tokens[0]["index"] else ["."]
    for token in tokens:
        piece, column = token["index"] or token[0], token.start() + bool(token["index"])
        if token["index"]:
            _add_text(path, ".", text, column)
        if token["escaped"] or piece[0] not in "{}\\":
            _add_text(path, token["escaped"] or piece, text, column)
        elif len(piece) > 1:
            _add_placeholder(path, _parse_placeholder(piece, text, column), text, column)
            columns.setdefault(path[-1].name, column)  # type: ignore[union-attr]
        else:
            problem = (
                "nothing follows the backslash" if piece == "\\" else "this brace has no partner"
            )
            raise Mistake(text, column, problem, f"for the character itself, write \\{piece}")
    _add_text(path, ".", text, tokens[-1].end())  # which refuses an empty last part
    path[-1] = str(path[-1])[:-1]
    return tuple(filter(None, path)), end


def _add_text(path: list[str | Placeholder], piece: str, text: str, column: int) -> None:
    last = path[-1] if path else ""
    if isinstance(last, Placeholder):
        if last.is_rest and piece != ".":
            raise _rest_within_a_part(last, text, column)
        path.append(piece)
    elif piece == "." and last.endswith("."):
        raise Mistake(text, column, "a part of the path is empty", "remove a dot")
    else:
        path[-1:] = [last + piece]


def _add_placeholder(
    path: list[str | Placeholder], new: Placeholder, text: str, column: int
) -> None:
    last = path[-1]
    if isinstance(last, Placeholder) and last.is_rest:
        raise _rest_within_a_part(last, text, column)
    if new.is_rest:
        if isinstance(last, Placeholder) or not last.endswith("."):
            raise _rest_within_a_part(new, text, column)
        path[-1] = last[:-1]
    elif isinstance(last, Placeholder) and not last.words and not new.words:
        problem = f"nothing says where {{{last.name}}} ends and {{{new.name}}} starts"
        raise Mistake(text, column, problem, "put text between them, or list the words of one")
    path.append(new)


def _rest_within_a_part(rest: Placeholder, text: str, column: int) -> Mistake:
    problem = f"{{*{rest.name}}} stands for whole parts of a path"
    return Mistake(text, column, problem, f"set it off with dots, or write {{{rest.name}}}")


def _parse_placeholder(piece: str, text: str, column: int) -> Placeholder:
    head, has_words, listed = piece[1:-1].partition("=")
    is_rest, name = head.strip().startswith("*"), head.strip().removeprefix("*")
    words = tuple(map(str.strip, listed.split("|"))) if has_words else ()
    if not name.isidentifier() or (is_rest and words):
        raise Mistake(text, column, f"{piece} is no placeholder", "write {i}, {p=a|b} or {*rest}")
    if not all(part for word in words for part in word.split(".")):
        raise Mistake(text, column, "a word, or a part of one, is empty", "remove a | or a dot")
    if len(set(words)) < len(words):
        raise Mistake(text, column, "a word is listed twice", "list each word once")
    return Placeholder(name, words, is_rest)


def _parse_axes(text: str, start: int, columns: dict[str, int]) -> tuple[Group | str, ...]:
    axes: list[Group | str] = []
    opened: int | None = None
    for token in _AXES_TOKEN.finditer(text, start):
        name, column = token[0], token.start()
        if name == "(" and opened is None:
            opened = column
            axes.append(())
        elif name == ")" and opened is not None:
            opened = None
        elif name in "()":
            problem = (
                "parentheses do not nest" if name == "(" else "this parenthesis has no partner"
            )
            raise Mistake(text, column, problem, "remove it")
        elif name == "1":
            axes += [()] * (opened is None)
        else:
            _check_axis(name, text, column, columns)
            columns[name] = column
            if opened is not None:
                axes[-1] = (*axes[-1], name)
            else:
                axes.append(ELLIPSIS if name == ELLIPSIS else (name,))
    if opened is not None:
        raise Mistake(text, opened, "this parenthesis is never closed", "add a )")
    return tuple(axes)


def _check_axis(name: str, text: str, column: int, columns: dict[str, int]) -> None:
    if name in columns:
        problem = f"'{name}' appears twice on this side"
        raise Mistake(text, column, problem, "give each axis and each placeholder its own name")
    if name.isdecimal():
        fix = f"name it, and give its size, as in n={name}; a colon within a path is written \\:"
        raise Mistake(text, column, "the only number that can stand for an axis is 1", fix)
    if name != ELLIPSIS and not name.isidentifier():
        fix = "write names, 1 and ..., with spaces between them, as in (a b) 1 ..."
        raise Mistake(text, column, f"'{name}' is no axis", fix)
