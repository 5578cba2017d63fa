"""In one module, so that Warp compiles once."""

import warp as wp


@wp.struct
class Pair:
    a: wp.array(dtype=float)
    b: wp.array(dtype=float)


@wp.kernel
def multiply(a: wp.array(dtype=float), b: wp.array(dtype=float), out: wp.array(dtype=float)):
    i = wp.tid()
    out[i] = a[i] * b[i]


@wp.kernel
def scale(values: wp.array(dtype=float), by: wp.array(dtype=float)):
    i = wp.tid()
    values[i] *= by[i]


@wp.kernel
def multiply_pair(pair: Pair, out: wp.array(dtype=float)):
    i = wp.tid()
    out[i] = pair.a[i] * pair.b[i]


@wp.kernel
def spring_energy(
    points: wp.array(dtype=wp.vec3d),
    stiffness: wp.array(dtype=wp.float64),
    links: wp.array2d(dtype=wp.int32),
    energy: wp.array(dtype=wp.float64),
):
    i = wp.tid()
    stretch = wp.length(points[links[i, 0]] - points[links[i, 1]]) - wp.float64(1.0)
    wp.atomic_add(energy, 0, stiffness[0] * stretch * stretch)


@wp.func
def put(values: wp.array(dtype=int), index: int):
    values[index] = index


@wp.kernel
def count_up(unchanged: wp.array(dtype=int), indices: wp.array(dtype=int)):
    put(indices, wp.tid() + unchanged[0] - 7)
