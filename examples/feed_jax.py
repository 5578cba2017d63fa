"""Feed a JAX training step from a PyTorch DataLoader.

The photos are stored as OpenCV decodes them, in BGR uint8. The step takes RGB float32.
"""

from functools import partial
from timeit import repeat

import jax
import jax.numpy as jnp
import numpy as np
from torch.utils.data import DataLoader

import strideway as sw


def with_strideway(dataset):
    collate = partial(sw.stack, to="jax", dtype={"image": "float32"})
    return DataLoader(dataset, batch_size=64, collate_fn=collate)


def by_hand(dataset):
    def collate(samples):
        images = np.stack([sample["image"] for sample in samples], dtype="float32")
        labels = np.array([sample["label"] for sample in samples], "int32")
        return jax.device_put({"image": images, "label": labels})

    return DataLoader(dataset, batch_size=64, collate_fn=collate)


def loss(weights, batch):
    features = batch["image"][:, ::16, ::16].reshape(-1, len(weights)) / 255
    scores = jax.nn.log_softmax(features @ weights)
    return -jnp.take_along_axis(scores, batch["label"][:, None], axis=1).mean()


@jax.jit
def step(weights, batch):
    return weights - 0.01 * jax.grad(loss)(weights, batch)


def train(loader):
    weights = jnp.zeros((14 * 14 * 3, 10))
    for batch in loader:
        weights = step(weights, batch)
    return weights.block_until_ready()


def main():
    photos = np.random.default_rng(0).integers(0, 256, (256, 224, 224, 3), "uint8")
    dataset = [{"image": photo[..., ::-1], "label": i % 10} for i, photo in enumerate(photos)]

    loaders = {make.__name__: make(dataset) for make in (with_strideway, by_hand)}
    np.testing.assert_array_equal(*map(train, loaders.values()))
    for name, loader in loaders.items():
        seconds = min(repeat(partial(train, loader), number=1, repeat=3))
        print(f"{name}: {seconds * 1e3:.1f} ms for an epoch, to the same weights")


if __name__ == "__main__":
    main()
