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


@wp.func
def copy_one(source: wp.array(dtype=float), destination: wp.array(dtype=float), index: int):
    destination[index] = source[index]


@wp.kernel
def copy_by_function(source: wp.array(dtype=float), destination: wp.array(dtype=float)):
    copy_one(source, destination, wp.tid())


@wp.kernel
def square_next_row(states: wp.array2d(dtype=float), step: int):
    i = wp.tid()
    states[step + 1, i] = states[step, i] * states[step, i]


@wp.kernel
def square_next_part(states: wp.array(dtype=float), step: int, count: int):
    i = wp.tid()
    here = step * count + i
    states[here + count] = states[here] * states[here]


@wp.kernel
def crowd(grid: wp.uint64, points: wp.array(dtype=wp.vec3), total: wp.array(dtype=float)):
    i = wp.tid()
    for j in wp.hash_grid_query(grid, points[i], 1.0):
        wp.atomic_add(total, 0, wp.length_sq(points[i] - points[j]))


@wp.func_native("y[i] = x[i] * x[i];", "adj_x[i] += 2.0f * x[i] * adj_y[i];")
def square_natively(x: wp.array(dtype=float), y: wp.array(dtype=float), i: int): ...


@wp.kernel
def square_by_native_code(x: wp.array(dtype=float), y: wp.array(dtype=float)):
    square_natively(x, y, wp.tid())
