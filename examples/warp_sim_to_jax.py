"""Step a particle simulation in Warp, and feed each step to a jitted JAX function, with no copy.

JAX returns before it has read its inputs. The memory is shared, so the program must wait for JAX
before Warp overwrites it. Two buffers take turns, which lets each step overlap the last one's
analysis, and puts the wait just before a buffer is used again.
"""

import jax
import jax.numpy as jnp
import numpy as np
import warp as wp

import strideway as sw

PARTICLES, STEPS, DT, GRAVITY = 100_000, 50, 0.01, 9.81


@wp.kernel
def fall(
    before: wp.array(dtype=wp.vec3),
    after: wp.array(dtype=wp.vec3),
    velocity: wp.array(dtype=wp.vec3),
):
    i = wp.tid()
    velocity[i] = velocity[i] - wp.vec3(0.0, 0.0, GRAVITY * DT)
    after[i] = before[i] + velocity[i] * DT


@jax.jit
def mean_height(positions):
    return jnp.mean(positions[:, 2])


def main():
    start = np.random.default_rng(0).uniform(5, 10, (PARTICLES, 3)).astype("float32")
    with sw.aligned():
        buffers = [wp.array(start, dtype=wp.vec3, device="cpu") for _ in range(2)]
        velocity = wp.zeros(PARTICLES, dtype=wp.vec3, device="cpu")

    heights = []
    with sw.watch(strict=True):  # a copy would raise
        for step in range(STEPS):
            before, after = buffers[step % 2], buffers[1 - step % 2]
            if step >= 2:
                heights[-2].block_until_ready()  # the wait: JAX may still be reading `after`
            wp.launch(fall, dim=PARTICLES, inputs=[before, after, velocity], device="cpu")
            heights.append(mean_height(sw.convert(after, "jax")))

    steps = np.arange(1, STEPS + 1)
    exact = start[:, 2].mean() - GRAVITY * DT**2 * steps * (steps + 1) / 2
    np.testing.assert_allclose(jnp.stack(heights), exact, atol=1e-4)
    print(f"{STEPS} steps, no copy: mean height from {heights[0]:.3f} to {heights[-1]:.3f}")


if __name__ == "__main__":
    main()
