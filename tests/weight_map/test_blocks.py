"""The algebra of blocks, against moving each element."""

from itertools import pairwise, product
from math import prod

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from strideway._model.blocks import Axis, Block, BlockMap, box, substitute


def evaluate(block_map, sources):
    result = np.full(block_map.shape, -1)
    for source, source_start, start, axes in block_map.blocks:
        for index in np.ndindex(*(each.extent for each in axes)):
            read, write = list(source_start), list(start)
            for position, each in zip(index, axes, strict=True):
                read[each.source_axis] += position * each.source_step
                write[each.axis] += position * each.step
            assert min(read + write, default=0) >= 0 and result[tuple(write)] == -1
            result[tuple(write)] = sources[source][tuple(read)]
    return result


def factors(random, extent):
    first = random.choice([n for n in range(1, extent + 1) if extent % n == 0])
    return [first, extent // first]


def tiles(random, extent):
    """The start and the runs of each piece of an axis that is cut as `(outer p inner)` cuts it."""
    outer, width = factors(random, extent)
    cuts = sorted({0, width, *(random.randint(0, width) for _ in range(random.randrange(4)))})
    found = []
    for start, end in pairwise(cuts):
        coarse, fine = factors(random, end - start)
        found.append((start, [(outer, width), (coarse, fine), (fine, 1)]))
    return found


def random_map(random, shape):
    """Each block has a source of its own, and lies in that in any order, with gaps."""
    blocks, shapes = [], []
    for pieces in product(*(tiles(random, extent) for extent in shape)):
        runs = [(axis, *run) for axis, (_, own) in enumerate(pieces) for run in own]
        reach, axes = [1] * random.randint(1, 2), []
        for axis, extent, step in random.sample(runs, len(runs)):
            along = random.randrange(len(reach))
            source_step = reach[along] + (random.random() < 0.2)
            axes.append(Axis(extent, along, source_step, axis, step))
            reach[along] += source_step * (extent - 1)
        offsets = tuple(random.randrange(3) for _ in reach)
        blocks.append(Block(len(shapes), offsets, tuple(x for x, _ in pieces), tuple(axes)))
        shapes.append(
            tuple(a + b + random.randrange(3) for a, b in zip(reach, offsets, strict=True))
        )
    return BlockMap(shape, shapes, blocks)


def numbered(random, shapes):
    return [np.arange(prod(x)).reshape(x) + 10**6 * random.randrange(10**6) for x in shapes]


@given(st.randoms(use_true_random=True))
def test_a_substituted_map_reads_what_the_two_would(random):
    shape = tuple(random.choice([1, 4, 6, 7, 12]) for _ in range(random.randint(0, 2)))
    outer = random_map(random, shape)
    inners = [random_map(random, x) if random.random() < 0.8 else None for x in outer.source_shapes]
    own = numbered(random, outer.source_shapes)
    sources = [inner and numbered(random, inner.source_shapes) for inner in inners]
    middle = [evaluate(x, sources[n]) if x else own[n] for n, x in enumerate(inners)]

    nested, origins = substitute(outer, inners)
    flat = [own[old] if new is None else sources[old][new] for old, new in origins]
    assert list(nested.source_shapes) == [x.shape for x in flat] and nested.is_complete
    np.testing.assert_array_equal(evaluate(nested, flat), evaluate(outer, middle))


def test_the_blocks_do_not_multiply_with_the_extents():
    """A shard of interleaved heads is one block for each source."""
    heads, d = 10**6, 128
    axes = Axis(heads, 0, d, 0, 3 * d), Axis(d, 0, 1, 0, 1)
    blocks = [Block(part, (0,), (part * d,), axes) for part in range(3)]
    fused = BlockMap((3 * heads * d,), [(heads * d,)] * 3, blocks)
    half = (3 * heads * d // 2,)
    shard, origins = substitute(BlockMap(half, [fused.shape], [box(0, half, (0,), half)]), [fused])
    assert len(shard.blocks) == len(origins) == 3 and shard.is_complete


def test_a_crop_names_only_the_sources_that_it_meets():
    rows = BlockMap((400,), [(4,)] * 100, [box(n, (0,), (4 * n,), (4,)) for n in range(100)])
    crop = BlockMap((6,), [rows.shape], [box(0, (43,), (0,), (6,))])
    assert substitute(crop, [rows])[1] == [(0, 10), (0, 11), (0, 12)]
