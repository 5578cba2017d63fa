"""Random maps, against einops and NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import strideway as sw

from support import assert_same, ramp

einops = pytest.importorskip("einops")


class Model:
    """One way to hold a tensor with named axes: some in the paths, and the others in groups."""

    def __init__(self, random, prefix, extents, words, unnamed):
        self.extents, self.words, self.unnamed = extents, words, unnamed
        names = random.sample(list(extents), len(extents))
        self.in_path = [name for name in names[:2] if random.random() < 0.5]
        groups = []
        for name in names:
            if name not in self.in_path and groups and random.random() < 0.5:
                groups[-1].append(name)
            elif name not in self.in_path:
                groups.append([name])
        axes = [group[0] if len(group) == 1 else f"({' '.join(group)})" for group in groups]
        for extra in ["..."] * bool(unnamed) + ["1"] * random.randrange(2):
            axes.insert(random.randint(0, len(axes)), extra)
        self.axes = " ".join(axes)
        self.path = prefix + "".join(f"{random.choice('._')}{{{name}}}" for name in self.in_path)

    def __str__(self):
        listed = {
            name: f"{{{name}={'|'.join(self.words[name])}}}"
            if name in self.words
            else f"{{{name}}}"
            for name in self.in_path
        }
        return f"{self.path.format(**listed)}: {self.axes}"

    def weights(self, whole):
        pattern = f"{' '.join(self.extents)} {'...' * bool(self.unnamed)}"
        held = einops.rearrange(whole, f"{pattern} -> {' '.join(self.in_path)} {self.axes}")
        found = {}
        for index in np.ndindex(held.shape[: len(self.in_path)]):
            pairs = zip(self.in_path, index, strict=True)
            spelled = {name: self.words[name][n] if name in self.words else n for name, n in pairs}
            found[self.path.format(**spelled)] = held[(*index, ...)]
        return found


def models(random, count):
    """The same values as each of several models holds them, and the maps between neighbours."""
    extents = {name: random.choice([1, 2, 2, 3, 4]) for name in "abcde"[: random.randint(1, 5)]}
    extents["a"] = random.choice([extents["a"], 11])  # so that 10 comes after 9
    words = {
        name: random.sample(["q", "k", "v", "up", "x.y"], extent)
        for name, extent in extents.items()
        if name in "bd"
    }
    unnamed = random.choice([(), (), (2,), (3, 2)])
    whole = ramp(*extents.values(), *unnamed, dtype=random.choice(["float32", "int16", "float64"]))
    found = [Model(random, f"m{number}", extents, words, unnamed) for number in range(count)]
    maps = []
    for left, right in zip(found, found[1:], strict=False):  # noqa: RUF007
        sizes = {
            k: n for k, n in extents.items() if k not in left.in_path or k not in right.in_path
        }
        maps.append(sw.WeightMap({str(left): str(right)}, **sizes))
    return [scattered(random, each.weights(whole)) for each in found], maps


def scattered(random, weights):
    """In any order, and each with strides of its own."""
    found = {}
    for name in random.sample(list(weights), len(weights)):
        x = weights[name]
        found[name] = x.copy(random.choice("CF"))
        if x.ndim and random.random() < 0.3:
            found[name] = np.repeat(x[::-1], 2, 0)[::-2]
    return found


def assert_tree(tree, expected):
    found = sw.convert(tree, "numpy")
    assert sorted(found) == sorted(expected)
    for name, x in expected.items():
        assert tree[name].shape == x.shape
        assert_same(found[name], x)


def blank(weights):
    return {name: np.zeros_like(x) for name, x in weights.items()}


seeds = st.randoms(use_true_random=True)


@given(seeds)
def test_the_values_are_those_of_einops_and_the_inverse_gives_the_originals(random):
    (left, right), (forth,) = models(random, 2)
    assert_tree(forth(left), right)
    assert_tree(forth.inverse(right), left)
    assert_tree(forth.inverse(forth(left)), left)
    assert_tree(sw.restore(right, forth(left)), right)
    cast = {name: x.astype("complex64") for name, x in right.items()}
    assert_tree(sw.copy_into(blank(cast), forth(left)), cast)


@given(seeds)
def test_maps_compose_on_either_side_of_a_write(random):
    (first, second, third), (one, two) = models(random, 3)
    assert_tree(two(one(first)), third)
    for write in (
        lambda live: sw.copy_into(one(live), second),
        lambda live: sw.copy_into(two(one(live)), third),
        lambda live: sw.copy_into(one(live), two.inverse(third)),
    ):
        write(live := blank(first))
        assert_tree(live, first)


@given(seeds)
def test_a_file_is_mapped_into_another(tmp_path_factory, random):
    (left, right), (forth,) = models(random, 2)
    folder = tmp_path_factory.mktemp("files")
    sw.save(left, folder / "left.safetensors")
    sw.save(forth(sw.load(folder / "left.safetensors", "strideway")), folder / "right.safetensors")
    assert_tree(sw.load(folder / "right.safetensors"), right)


@given(seeds, st.booleans())
def test_unequal_parts_are_concatenated(random, by_words):
    heads = (random.randint(1, 4), *(random.randint(0, 4) for _ in range(random.randint(1, 3))))
    layers, groups, d, width = (random.randint(1, 3) for _ in range(4))
    words = list("qkvz"[: len(heads)]) if by_words else range(len(heads))
    rng = np.random.default_rng(random.getrandbits(32))
    left = {
        f"{i}.{word}": rng.random((groups * count * d, width))
        for i in range(layers)
        for word, count in zip(words, heads, strict=True)
    }
    joined = [
        np.concatenate(
            [
                left[f"{i}.{w}"].reshape(groups, n * d, width)
                for w, n in zip(words, heads, strict=True)
            ],
            axis=1,
        )
        for i in range(layers)
    ]
    right = {"qkv": einops.rearrange(np.stack(joined), "i g rest n -> n (i g rest)")}
    part = "{p=" + "|".join(words) + "}" if by_words else "{p}"
    rules = {f"{{i}}.{part}: (g heads d) in": "qkv: in (i g p heads d)"}
    assert_tree(sw.WeightMap(rules, g=groups, d=d)(left), right)
    forth = sw.WeightMap(rules, g=groups, d=d, heads=heads)
    assert_tree(forth(left), right)
    assert_tree(forth.inverse(right), left)
    assert_tree(forth.inverse(forth(left)), left)
    sw.copy_into(forth(live := blank(left)), right)
    assert_tree(live, left)
