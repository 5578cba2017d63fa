"""Turns the kernels' PTX into C for the simulated driver, so that the tests run what is shipped.

Usage: ptx_to_c.py ptx.inc output.h. It knows only the instructions that the kernels use, as the PTX
ISA defines them, and fails on any other. Every register is held in 64 bits.
"""

import re
import sys
from pathlib import Path

SPECIAL = {"%tid.x": "THREAD", "%ctaid.x": "BLOCK"}
FLOATS = {"f16": "single_of(widen_half({}))", "f32": "single_of({})", "f64": "double_of({})"}
BITS = {
    "f16": "round_to_half(bits_of_single({}))",
    "f32": "bits_of_single({})",
    "f64": "bits_of_double({})",
}
# Of the operands a, b, c and d, whose type has n bits.
RESULTS = {
    "add": "{a} + {b}",
    "sub": "{a} - {b}",
    "and": "{a} & {b}",
    "or": "{a} | {b}",
    "xor": "{a} ^ {b}",
    "neg": "-{a}",
    "not": "~{a}",
    "mov": "{a}",
    "max": "{a} > {b} ? {a} : {b}",
    "mul.lo": "{a} * {b}",
    "mad.lo": "{a} * {b} + {c}",
    "mul.hi": "(uint64_t){a} * {b} >> {n}",
    "mul.wide": "(uint64_t){a} * {b}",
    "selp": "{c} ? {a} : {b}",
    "clz": "leading_zeros_64({a}) - (64 - {n})",
    "prmt": "permute_bytes({a}, {b}, {c})",
    "shl": "(uint32_t){b} < {n} ? (uint64_t){a} << (uint32_t){b} : 0",
    "shr": "(uint32_t){b} < {n} ? {a} >> (uint32_t){b} : {a} >> ({n} - 1) >> 1",
    "shf.l.wrap": "((uint64_t){b} << 32 | {a}) << ({c} & 31) >> 32",
    "bfi": "({b} & ~(((1ull << {d}) - 1) << {c})) | ({a} & ((1ull << {d}) - 1)) << {c}",
    "setp.eq": "{a} == {b}",
    "setp.ne": "{a} != {b}",
    "setp.lt": "{a} < {b}",
    "setp.le": "{a} <= {b}",
    "setp.gt": "{a} > {b}",
    "setp.ge": "{a} >= {b}",
    "setp.neu": "!({a} == {b})",
    "setp.leu": "!({a} > {b})",
    "setp.geu": "!({a} < {b})",
}
SPACES = {
    "global": "GLOBAL({}, {})",
    "shared": "*({} *)((char *)shared + (uint32_t)({}))",
    "param": "*({} *)((char *)launch + ({}))",
}


def width(kind):
    return 1 if kind == "pred" else int(kind[1:])


def bits(operand):
    """A symbol is the only one in its space, so its address there is 0."""
    operand = SPECIAL.get(operand) or re.sub(r"^(sw_|_Z)\w+", "0", operand)
    return f"({re.sub('^0[fd]', '0x', operand).replace('%', '')})"


def read(operand, kind):
    if kind in FLOATS:
        return FLOATS[kind].format(bits(operand))
    if kind == "pred":
        return f"({bits(operand)} & 1)"
    return f"(({'' if kind[0] == 's' else 'u'}int{width(kind)}_t){bits(operand)})"


def write(register, value, kind):
    value = BITS[kind].format(value) if kind in BITS else f"(uint64_t)({value})"
    return f"{bits(register)} = {value} & UINT64_MAX >> {64 - width(kind)};"


def registers(operand):
    return re.findall(r"[^{}, ]+", operand)


def access(words, operands):
    """A vector is one access, and must be aligned as a whole."""
    address, values = operands if words[0] == "st" else operands[::-1]
    space, size = next(SPACES[each] for each in words if each in SPACES), width(words[-1])
    address, values = bits(address.strip("[]")), registers(values)
    if "volatile" in words:
        return f"{bits(values[0])} = PEEK({address});"
    place = space.format(f"vector_{size}_{len(values)}", address)
    moves = (
        f"at->lane[{i}] = {bits(each)};" if words[0] == "st" else f"{bits(each)} = at->lane[{i}];"
        for i, each in enumerate(values)
    )
    return f"{{ vector_{size}_{len(values)} *at = &{place}; {' '.join(moves)} }}"


def move_halves(result, source, size):
    if "{" in source:
        low, high = (read(each, f"u{size}") for each in registers(source))
        return f"{bits(result)} = {low} | (uint64_t){high} << {size};"
    halves = enumerate(registers(result))
    return " ".join(write(each, f"{bits(source)} >> {i * size}", f"u{size}") for i, each in halves)


def statement(opcode, operands):
    words = opcode.split(".")
    name, kind = ".".join(words[:-1]), words[-1]
    if words[0] in ("ld", "st"):
        return access(words, operands)
    if words[0] == "bra":
        return f"goto {operands[0][1:]};"
    if opcode in ("ret", "bar.sync"):
        return "return;" if opcode == "ret" else "BARRIER();"
    if name == "atom.global.min":
        return f"KEEP_LEAST({bits(operands[1].strip('[]'))}, {bits(operands[2])});"
    if words[0] == "cvt":
        return write(operands[0], read(operands[1], kind), words[-2])
    if name == "mov" and "{" in "".join(operands):
        return move_halves(*operands, width(kind) // 2)
    if name in ("mov", "selp") and kind in FLOATS:
        kind = f"b{width(kind)}"
    inputs = dict(zip("abcd", (read(each, kind) for each in operands[1:]), strict=False))
    if name == "selp":
        inputs["c"] = read(operands[3], "pred")
    result = "pred" if words[0] == "setp" else f"u{2 * width(kind)}" if "wide" in words else kind
    return write(operands[0], RESULTS[name].format(n=width(kind), **inputs), result)


def translate(line):
    if entry := re.match(r"\.visible \.entry sw_(\w+)", line):
        return f"static void copy_{entry[1]}(const sw_launch *launch)"
    if declared := re.match(r"\.reg \.\w+ %(\w+)<(\d+)>", line):
        return f"uint64_t {', '.join(f'{declared[1]}{i} = 77' for i in range(int(declared[2])))};"
    if line.startswith(".shared"):
        return "SHARED_TILE(shared);"
    if line[0] in ".){}$":
        return line[1:] + ";" if line[0] == "$" else line * (line in "{}")
    guard, opcode, rest = re.fullmatch(r"(?:@(\S+) )?([\w.]+) ?(.*);", line).groups()
    done = statement(opcode, re.findall(r"\{.*?\}|[^, ]+", rest))
    return f"if ({guard.replace('%', '')}) {{ {done} }}" if guard else done


def main(source, output):
    vectors = [
        f"typedef struct {{ uint{size}_t lane[{count}]; }} vector_{size}_{count};"
        for size in (8, 16, 32, 64)
        for count in (1, 2, 4)
    ]
    lines = re.findall(r'^"(.*)\\n"$', Path(source).read_text(), re.MULTILINE)
    Path(output).write_text("\n".join([*vectors, *map(translate, lines), ""]))


if __name__ == "__main__":
    main(*sys.argv[1:])
