"""Whole jobs by copy_into and stack, beside what people write without them."""

import argparse
import time
from functools import partial
from itertools import chain

import cv2
import jax
import numpy as np
import torch
from race import print_table, race
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, default_collate

import strideway as sw

RNG = np.random.default_rng(0)
CAST = {"image": "float32"}


def vit_shapes(width=768, hidden=3072, layers=12):
    """The 200 parameters of ViT-B/16, as PyTorch lays them out."""
    shapes = {"cls": (1, 1, width), "positions": (1, 197, width)}
    weights = {"patches": (width, 3, 16, 16), "norm": (width,), "head": (1000, width)}
    for i in range(layers):
        weights |= {f"{i}.{name}": (width, width) for name in ("query", "key", "value", "output")}
        weights |= {f"{i}.up": (hidden, width), f"{i}.down": (width, hidden)}
        weights |= {f"{i}.norm1": (width,), f"{i}.norm2": (width,)}
    for name, shape in weights.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


def weights(transposed, dtype=torch.float32, **sizes):
    """JAX keeps a matrix as (in, out), so one that was trained there arrives transposed."""
    shapes = vit_shapes(**sizes)
    live = {name: torch.nn.Parameter(torch.ones(n, dtype=dtype)) for name, n in shapes.items()}
    turned = {name for name, shape in shapes.items() if transposed and len(shape) == 2}
    trained = {
        name: jax.device_put(RNG.random(shape[::-1] if name in turned else shape, "float32"))
        for name, shape in shapes.items()
    }

    def ours():
        sw.copy_into({k: p.detach().T if k in turned else p for k, p in live.items()}, trained)
        return live

    @torch.no_grad()
    def by_hand():
        for name, parameter in live.items():
            source = torch.from_dlpack(trained[name])
            parameter.copy_(source.T if name in turned else source)
        return live

    return {"strideway": ours, "copy_": by_hand}


def rows(count=4096, width=64, dtype="float32"):
    items = [(RNG.random(width) * 99).astype(dtype) for _ in range(count)]
    return {
        "strideway": lambda: sw.stack(items, "torch"),
        "np.array": lambda: torch.from_numpy(np.array(items)),
    }


def rows_into_bfloat16(count=4096, width=64):
    items = [RNG.random(width, "float32") for _ in range(count)]
    return {
        "strideway": lambda: sw.stack(items, "torch", dtype="bfloat16"),
        "np.array": lambda: torch.from_numpy(np.array(items)).bfloat16(),
    }


def tokens(form, count=96, longest=400, dtype="int64"):
    lengths = RNG.integers(longest // 4, longest, count)
    items = [form(RNG.integers(1, 30000, length).astype(dtype)) for length in lengths]

    def by_loop():
        batch = np.zeros((len(items), max(map(len, items))), dtype)
        for row, item in zip(batch, items, strict=True):
            row[: len(item)] = item
        return torch.from_numpy(batch)

    def by_mask():
        lengths = np.fromiter(map(len, items), int, len(items))
        mask = np.arange(lengths.max()) < lengths[:, None]
        batch = np.zeros(mask.shape, dtype)
        is_lists = isinstance(items[0], list)
        batch[mask] = np.fromiter(chain(*items), dtype) if is_lists else np.concatenate(items)
        return torch.from_numpy(batch)

    contenders = {"strideway": lambda: sw.stack(items, "torch", pad=0)}
    if form is torch.tensor:
        return contenders | {"pad_sequence": lambda: pad_sequence(items, batch_first=True)}
    return contenders | {"a loop": by_loop, "a mask": by_mask}


def photos(count, height, width):
    return [RNG.integers(0, 256, (height, width, 3), "uint8") for _ in range(count)]


def planes(photo):
    """A view of a BGR image, as RGB planes."""
    return photo.transpose(2, 0, 1)[::-1]


def images(height=224, width=224):
    items = photos(64, height, width)

    def by_torch():
        batch = torch.stack([torch.from_numpy(each) for each in items]).permute(0, 3, 1, 2).flip(1)
        return batch.to(torch.float32, memory_format=torch.contiguous_format)

    def by_numpy():  # left to itself, np.stack would keep the channels last
        batch = np.empty((len(items), 3, height, width), "float32")
        return np.stack([planes(each) for each in items], out=batch)

    return {
        "strideway": lambda: sw.stack([planes(each) for each in items], "torch", dtype="float32"),
        "NumPy": by_numpy,
        "PyTorch": by_torch,
        "OpenCV": lambda: cv2.dnn.blobFromImages(items, swapRB=True),
    }


def records(array=lambda values: values, number=lambda value: value):
    items = [
        {
            "observation": array(RNG.random(17, "float32")),
            "action": array(RNG.random(6, "float32")),
            "reward": number(RNG.random()),
            "step": number(step),
        }
        for step in range(256)
    ]
    return {
        "strideway": lambda: sw.stack(items, "torch"),
        "default_collate": lambda: default_collate(items),
    }


class Photos(torch.utils.data.Dataset):
    def __init__(self, prepare, stored):
        self.prepare, self.stored = prepare, stored

    def __len__(self):
        return len(self.stored)

    def __getitem__(self, index):
        return {"image": self.prepare(self.stored[index]), "label": index % 10}


def epoch(workers, casts_late=False):
    """From HWC uint8 to NCHW float32. The default casts either each sample, or each batch."""
    stored = photos(512, 224, 224)
    load = partial(DataLoader, batch_size=64, num_workers=workers, persistent_workers=workers > 0)
    views = Photos(lambda x: x.transpose(2, 0, 1), stored)
    floats = Photos(lambda x: torch.from_numpy(x).permute(2, 0, 1).float(), stored)
    ours = load(views, collate_fn=partial(sw.stack, to="torch", dtype=None if casts_late else CAST))

    def consume(loader, finish=lambda batch: batch):
        batches = map(finish, loader)
        return [batch["image"][:, :, ::32, 0].sum() + batch["label"].sum() for batch in batches]

    return {
        "strideway": partial(consume, ours, partial(sw.convert, to="torch", dtype=CAST)),
        "default, samples cast": partial(consume, load(floats)),
        "default, batches cast": partial(
            consume, load(views), lambda batch: {**batch, "image": batch["image"].float()}
        ),
    }


def epoch_into_jax(workers=2):
    """The same, into JAX. By hand, the cast is in the workers, in the main process, or in JAX."""
    stored = photos(512, 224, 224)
    load = partial(DataLoader, batch_size=64, num_workers=workers, persistent_workers=True)
    views = Photos(lambda x: x.transpose(2, 0, 1), stored)
    floats = Photos(lambda x: torch.from_numpy(x).permute(2, 0, 1).float(), stored)

    def consume(loader, finish):
        images = (finish(batch["image"]).block_until_ready() for batch in loader)
        return [np.asarray(each)[:, :, ::32, 0].sum(keepdims=True) for each in images]

    put = lambda image: jax.device_put(image.numpy())  # noqa: E731
    ours = load(views, collate_fn=partial(sw.stack, to="torch"))
    return {
        "strideway": partial(consume, ours, partial(sw.convert, to="jax", dtype="float32")),
        "samples cast": partial(consume, load(floats), put),
        "batches cast": partial(consume, load(views), lambda image: put(image.float())),
        "cast by JAX": partial(consume, load(views), lambda image: put(image).astype("float32")),
    }


ODD = {"width": 761, "hidden": 3067}
# Each job's contenders, and the least speed-up on the best of the others that it should have.
JOBS = {
    "epoch, no workers": (partial(epoch, 0), 1),
    "epoch, 2 workers": (partial(epoch, 2, casts_late=True), 1),
    "epoch, 2 workers that cast": (partial(epoch, 2), 1),
    "epoch, 2 workers, into JAX": (epoch_into_jax, 1.5),
    "weights": (partial(weights, False), 1.5),
    "weights, odd extents": (partial(weights, False, **ODD), 1.5),
    "weights, into bfloat16": (partial(weights, False, torch.bfloat16), 1.5),
    "transposed weights": (partial(weights, True), 4),
    "transposed weights, odd extents": (partial(weights, True, **ODD), 4),
    "rows": (rows, 2),
    "rows, 4,099 of 61 int16": (partial(rows, 4099, 61, "int16"), 2),
    "rows, 512 of 4,096 float32": (partial(rows, 512, 4096), None),
    "rows, only 8": (partial(rows, 8), 1),
    "rows, into bfloat16": (rows_into_bfloat16, 1),
    "padded arrays": (partial(tokens, np.asarray), 2),
    "padded arrays, 131 of int32": (partial(tokens, np.asarray, 131, 257, "int32"), 2),
    "padded lists": (partial(tokens, np.ndarray.tolist), 2),
    "padded tensors": (partial(tokens, torch.tensor), 2),
    "images": (images, 5),
    "images, 223 x 225": (partial(images, 223, 225), 5),
    "records": (records, 10),
    "records, NumPy's scalars": (partial(records, number=lambda x: np.array(x)[()]), 10),
    "records, PyTorch's tensors": (partial(records, array=torch.tensor), 1),
}


def checksum(result):
    leaves = jax.tree_util.tree_leaves(result)
    arrays = (torch.as_tensor(leaf).detach().reshape(-1)[::997].double() for leaf in leaves)
    return [(tuple(leaf.shape), array.tolist()) for leaf, array in zip(leaves, arrays, strict=True)]


def measure(name, rounds):
    make, goal = JOBS[name]
    contenders = make()
    expected = checksum(contenders["strideway"]())
    for who, call in contenders.items():
        if checksum(call()) != expected:
            raise AssertionError(f"{who} disagrees on {name}")
    time.sleep(0.1)
    seconds = race(contenders, rounds, settle=0.01)
    ours = seconds.pop("strideway")
    peer = min(seconds, key=seconds.get)
    times = f"{ours * 1e3:.3g}", peer, f"{seconds[peer] * 1e3:.3g}"
    return [name, *times, f"{seconds[peer] / ours:.2f}", str(goal or "")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="the jobs whose names start with one of these")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    names = [name for name in JOBS if name.startswith(tuple(arguments.only) or "")]
    header = ["job", "ms", "best peer", "its ms", "speed-up", "goal"]
    print_table(header, [measure(name, arguments.rounds) for name in names])


if __name__ == "__main__":
    main()
