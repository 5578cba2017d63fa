"""Matches a path against a side's, in time that is linear in the path's length.

A regular expression would backtrack: with three placeholders, a long name takes cubic time.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from .notation import Placeholder

Value = str | int  # what a placeholder stands for: its text, or the position of its word or number


class Pattern:
    """Paths go in and come out in their dotted spelling."""

    def __init__(self, tokens: tuple[str | Placeholder, ...]) -> None:
        self.tokens = tokens
        first, last = tokens[0], tokens[-1]
        self.head = first[1:] if isinstance(first, str) else ""
        self.tail = last[1:] if isinstance(last, str) else ""
        self.is_literal = tokens == ("." + self.head,)

    def match(self, path: str, numbers: Collection[str] = ()) -> dict[str, Value] | None:
        """Each placeholder takes as little as it can. Those in `numbers` take only digits."""
        found: list[tuple[str, Value]] = []
        if not self._fits(0, "." + path, 0, numbers, set(), found):
            return None
        values = dict(found)
        repeats_agree = len(values) == len(found) or all(values[name] == x for name, x in found)
        return values if repeats_agree else None

    def _fits(
        self,
        index: int,
        text: str,
        start: int,
        numbers: Collection[str],
        failed: set[tuple[int, int]],
        found: list[tuple[str, Value]],
    ) -> bool:
        """`failed` has each token and end from which the rest is known not to fit."""
        if index == len(self.tokens):
            return start == len(text)
        token = self.tokens[index]
        if isinstance(token, str):
            end = start + len(token)
            return text.startswith(token, start) and self._fits(
                index + 1, text, end, numbers, failed, found
            )
        for position, word in enumerate(token.words):
            end = start + len(word)
            if text.startswith(word, start) and (index, end) not in failed:
                if self._fits(index + 1, text, end, numbers, failed, found):
                    found.append((token.name, position))
                    return True
                failed.add((index, end))
        if token.words or (token.is_rest and text[start : start + 1] not in "."):
            return False
        is_number = token.name in numbers
        for end in range(start + (not token.is_rest), len(text) + 1):
            if token.is_rest:
                if text[end : end + 1] not in ".":
                    continue
            elif text[end - 1] == "." or (is_number and text[end - 1] not in "0123456789"):
                break
            if (index, end) in failed:  # and so have the later ends
                break
            if self._fits(index + 1, text, end, numbers, failed, found):
                found.append((token.name, text[start:end]))
                return True
            failed.add((index, end))
        return False

    def spell(self, values: Mapping[str, Value]) -> str:
        pieces = []
        for token in self.tokens:
            if isinstance(token, str):
                pieces.append(token)
            elif token.words:
                pieces.append(token.words[int(values[token.name])])
            else:
                pieces.append(str(values[token.name]))
        return "".join(pieces)[1:]
