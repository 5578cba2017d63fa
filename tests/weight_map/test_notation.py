"""How rules are parsed and paths are matched, and what is said of a mistake in a rule."""

import contextlib
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import strideway as sw
from strideway._weight_map.notation import Mistake, parse
from strideway._weight_map.patterns import Pattern

from support import in_child, ramp


@pytest.mark.parametrize(
    ("left", "right", "says", "marked"),
    [
        ("", "b", "a path is missing", ""),
        ("a..b", "b", "part of the path is empty", ".b"),
        ("a.: x", "b: x", "part of the path is empty", ": x"),
        ("a.{i", "b", "brace has no partner", "{i"),
        ("a", "b}", "brace has no partner", "}"),
        ("a\\", "b", "nothing follows the backslash", "\\"),
        ("a.{1}", "b", "{1} is no placeholder", "{1}"),
        ("a.{*r=x}", "b", "is no placeholder", "{*r=x}"),
        ("a.{p=x|}", "b.{p}", "is empty", "{p=x|}"),
        ("a.{p=x|x}", "b.{p}", "listed twice", "{p=x|x}"),
        ("{p=x|y}.{p=y|x}", "{p}", "in two ways", "{p=x|y}.{p=y|x}"),
        ("a{*r}", "{*r}", "whole parts", "{*r}"),
        ("{*r}a", "{*r}", "whole parts", "a"),
        ("{i}{j}", "{i}.{j}", "where {i} ends", "{j}"),
        ("a: (x y", "b: x y", "never closed", "(x y"),
        ("a: x y)", "b: x y", "no partner", ")"),
        ("a: ((x) y)", "b: x y", "do not nest", "(x) y)"),
        ("a: x x", "b: x", "appears twice", "x"),
        ("a: ... x ...", "b: x ...", "appears twice", "..."),
        ("a.{i}: o i", "b.{i}: i o", "appears twice", "i"),
        ("a: x 3", "b: x", "only number", "3"),
        ("a: x, y", "b: y x", "'x,' is no axis", "x, y"),
        ("a: x y", "b: x z", "'y' is on this side only", "y"),
        ("a: x", "b: x z", "'z' is on this side only", "z"),
        ("a", "b: x y", "only the other side has axes", ""),
        ("a: x ...", "b: x", "'...' is on this side only", "..."),
        ("a.{i}.w", "b", "'i' is on this side only", "{i}.w"),
        ("a.{*r}", "b: r ...", "can only become {*r}", "{*r}"),
        ("a.{r}", "b.{*r}", "can only become {*r}", "{*r}"),
        ("{p=a|b}", "{p=c|d|e}", "2 words here, and 3 there", "{p=a|b}"),
    ],
)
def test_a_mistake_shows_the_rule_and_the_place(left, right, says, marked):
    with pytest.raises(sw.ConversionError, match=re.escape(says)) as caught:
        sw.WeightMap({"fine": "good", left: right})
    problem, side, caret, fix = str(caught.value).split("\n")
    assert caught.value.code == "rule" and f"{left!r}: {right!r}" in problem and "fix: " in fix
    assert side[4:] in (left, right) and side[caret.index("^") :] == marked


@pytest.mark.parametrize(
    ("sizes", "says"),
    [
        ({"head": 2}, "no rule has an axis 'head'.\n.*in, out, p"),
        ({"out": 2.0}, "no extent"),
        ({"out": True}, "no extent"),
        ({"out": -1}, "no extent"),
        ({"out": ()}, "no extent"),
        ({"out": "4"}, "no extent"),
        ({"out": np.ones(3)}, "no extent"),
        ({"p": 2}, "has 3 words"),
        ({"out": (4, 2)}, "is for 2 parts"),
        ({"in": (1, 2, 3)}, "no rule joins that many along 'in'"),
    ],
)
def test_a_mistake_in_the_sizes(sizes, says):
    with pytest.raises(sw.ConversionError, match=says):
        sw.WeightMap({"{p=q|k|v}: out in": "qkv: in (p out)"}, **sizes)


@pytest.mark.parametrize("rules", [[("a", "b")], {None: "b"}, {"a": 1}, {"a": ["b"]}, None])
def test_rules_are_a_dict_of_strings(rules):
    with pytest.raises(sw.ConversionError, match=r"dict|no string"):
        sw.WeightMap(rules)


@pytest.mark.parametrize(
    ("left", "right", "before", "after"),
    [
        ("layers[0].w", "w", "layers.0.w", "w"),
        ("layers[{i}].w", "h_{i}", "layers.12.w", "h_12"),
        ("[0].w", " first ", "0.w", "first"),
        ("net.{*r}", "{*r}", "net.a.b", "a.b"),
        ("{*r}.weight", "{*r}.kernel", "weight", "kernel"),
        ("{*a}.attn.{*b}", "{*b}.of.{*a}", "x.y.attn.z", "z.of.x.y"),
        ("{m}.{k=weight|bias}", "{m}.{k=scale|offset}", "ln.bias", "ln.offset"),
        ("{p=a.b|c}.w", "w.{p}", "a.b.w", "w.a.b"),
        ("h.{i}.attn_{i}", "{i}", "h.3.attn_3", "3"),
        ("dense/kernel\\:0", "\\{k\\}", "dense/kernel:0", "{k}"),
        ("(a+)+$.{i}", "{i}", "(a+)+$.{j}\n\\1", "{j}\n\\1"),
    ],
)
def test_paths_are_renamed_both_ways(left, right, before, after):
    forth, x = sw.WeightMap({left: right}), ramp(2)
    assert forth({before: x}).keys() == {after} and forth.inverse({after: x})[before] is x


@pytest.mark.parametrize(
    ("side", "path"),
    [
        ("a.{i}", "a.b.c"),
        ("a.{i}", "a."),
        ("a.b", "aXb"),
        ("a.b", "a.b\n"),
        ("a.{*r}", "ab.c"),
        ("{*r}.b", "ab"),
        ("{p=q|k}", "qk"),
        ("{i}.{i}", "1.2"),
    ],
)
def test_a_path_that_does_not_fit(side, path):
    assert Pattern(parse(side).path).match(path) is None


def test_a_number_is_told_from_the_text_before_it():
    forth = sw.WeightMap({"{name}_{i}": "{name}: i ..."})
    assert forth({"up_proj_0": ramp(2), "up_proj_1": ramp(2)})["up_proj"].shape == (2, 2)


PIECES = [*"ab.. :()[]{}*=|\\1 0\x1b\n", "...", "{i}", "{j}", "{*r}", "{p=a|b}", " i ", " p ", ": "]


@given(st.randoms(use_true_random=True))
def test_any_text_is_a_rule_or_a_clear_error(random):
    trees = [{"a": ramp(2, 2), "a.0": ramp(2), "b.1.a": ramp(2, 1), "0": ramp(4)}, {"a": ramp(2)}]
    for _ in range(150):
        pieces = random.choices(PIECES, k=random.randint(1, 7))
        left = "".join(pieces)
        right = random.choice([left, None, "".join(random.sample(pieces, len(pieces)))])
        try:
            forth = sw.WeightMap({left: right})
        except sw.ConversionError as error:
            assert error.code == "rule" and str(error).count("\n") == 3 and "\x1b" not in str(error)
            continue
        for way in forth, forth.inverse:
            with contextlib.suppress(sw.ConversionError):
                mapped = way(random.choice(trees))
                assert sw.convert(mapped, "numpy").keys() == mapped.keys()


@given(st.randoms(use_true_random=True))
def test_a_pattern_matches_as_a_regular_expression_would(random):
    meanings = {
        "a": "a", "_": "_", ".": r"\.", "{i}": "([^.]+?)", "{j}": "([^.]+?)",
        "{p=a|a_|a.a}": r"(a|a_|a\.a)",
        ".{*r}": r"((?:\.[^.]*)*?)(?![^.])", ".{*s}": r"((?:\.[^.]*)*?)(?![^.])",
    }  # fmt: skip
    for _ in range(30):
        pieces = random.sample([*meanings, ".", ".", "_"], random.randint(1, 6))
        pieces = pieces if pieces[0][0] == "." else [".", *pieces]
        try:
            pattern = Pattern(parse("".join(pieces)[1:]).path)
        except Mistake:
            continue
        expression = re.compile("".join(map(meanings.get, pieces)))
        for _ in range(20):
            path = "".join(random.choices("aa_.", k=random.randint(1, 8)))
            values, expected = pattern.match(path), expression.fullmatch("." + path)
            assert (values is None) == (expected is None), (pieces, path)
            if expected:
                texts = [("a", "a_", "a.a")[x] if k == "p" else x for k, x in values.items()]
                assert tuple(texts[::-1]) == expected.groups() and pattern.spell(values) == path


def test_no_name_makes_the_matching_backtrack():
    """A regular expression would need years."""
    in_child(
        """
        rules = {"{*a}.x.{*b}.x.{*c}.y.{*d}": None, "{a}_{b}_{c}_{d}-{e}": None}
        names = ["x.x.y", "a_b_c_d-e", "x." * 20_000 + "z", "_" * 40_000]
        assert list(sw.WeightMap(rules)(dict.fromkeys(names, 0))) == names[2:]
        """,
        timeout=60,
    )
