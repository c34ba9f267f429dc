"""Native code against the loop IR's interpreter, bit for bit, on every kind of target."""

import dataclasses
import itertools
import random
import re

import numpy as np
import pytest

from satura.codegen import assembly_text, backend, compile_program, llvm_text
from satura.ir.dtypes import DType
from satura.ir.loops import expressions as ex
from satura.ir.loops.builder import Builder
from satura.ir.loops.index import Index, maximum, minimum
from satura.ir.loops.interpreter import interpret_program
from satura.ir.loops.program import Branch, Call, Place, Program, Repeat, Space
from satura.ir.loops.syntax import Apply, Fn, Literal, VectorType
from satura.ir.loops.verifier import verify_program
from satura.ir.ops import UnaryFn
from satura.ir.target.files import resolve_target
from satura.ir.target.presets import PRESETS
from satura.ir.types import TensorType
from satura.lowering import scalar
from support.c_programs import run_emulated
from support.loop_programs import matmul_kernel
from support.native import (
    baseline,
    edge_values,
    lanes_kernel,
    parameter_like,
    program_of,
    run_program,
)

NEON = PRESETS["aarch64-neon"]
AVX2 = PRESETS["x86-64-avx2"]
TARGETS = {
    "host": resolve_target("host"),
    "avx512": PRESETS["x86-64-avx512"],
    "avx2": AVX2,
    "baseline": baseline(),
    "neon": NEON,
}
DOT_TARGETS = TARGETS | {
    name: dataclasses.replace(like, features=like.features | {name})
    for name, like in {"avxvnni": AVX2, "dotprod": NEON, "i8mm": NEON}.items()
}
SIZE = 400


@pytest.fixture
def agree(tmp_path):
    """Checks a kernel or a program on a target, and returns its outputs."""

    def check(code, inputs, target="host"):
        program = code if isinstance(code, Program) else program_of(code, len(inputs))
        target = DOT_TARGETS[target]
        verify_program(program)
        if target.triple == TARGETS["host"].triple:
            actual = run_program(program, inputs, target)
        else:
            actual = run_emulated(tmp_path, program, inputs, target)
        for number, expected in enumerate(interpret_program(program, inputs)):
            np.testing.assert_array_equal(bits(actual[number]), bits(expected), f"output {number}")
        return actual

    return check


def bits(x):
    """All NaNs count as one."""
    if DType.of(x.dtype).is_float:
        x = np.where(np.isnan(x), x.dtype.type(np.nan), x)
    return x.view(f"u{x.itemsize}")


def integer(value):
    return Literal(value, VectorType(DType.I64))


def random_index(rng, atoms, depth=2):
    index = sum((atom * rng.choice([-3, -1, 0, 0, 1, 2, 5]) for atom in atoms), Index())
    index += rng.randint(-9, 9)
    if depth and rng.random() < 0.7:
        inner = random_index(rng, atoms, depth - 1)
        divisor, bound = rng.choice([2, 3, 7, 16]), rng.randint(-5, 20)
        choices = inner // divisor, inner % divisor, minimum(inner, bound), maximum(inner, index)
        index += rng.choice(choices) * rng.choice([-2, 1])
    return index


@pytest.mark.parametrize("target", TARGETS)
def test_random_indices_and_their_comparisons(agree, target):
    rng, b = random.Random(target), Builder()
    for _ in range(40):
        lanes, dtype = rng.choice([1, 3, 8, 16]), rng.choice([DType.I32, DType.I64])
        values, flags = (b.parameter("y", type, (5, 3, lanes)) for type in (dtype, DType.BOOL))
        with b.loop("i", 3, -2) as i, b.unroll("u", 3) as u:
            index = random_index(rng, [i, u, Index.lane(lanes)], rng.randint(0, 2))
            if dtype is DType.I64 and rng.random() < 0.3:
                index = (index + i * 2**40) // 3
            at = ((i + 2) * 3 + u) * lanes + Index.lane(lanes)
            position, fn = (
                ex.position(index, lanes, dtype),
                rng.choice([Fn.LT, Fn.LE, Fn.EQ, Fn.NE]),
            )
            b.write(values, at, position)
            b.write(flags, at, ex.apply(fn, position, rng.randint(-8, 8)))
    agree(b.finish("indices"), [], target)


@pytest.mark.parametrize("target", TARGETS)
def test_every_stride_with_every_kind_of_mask(agree, target):
    rng, b = random.Random(target), Builder()
    draws = np.random.default_rng(0).integers(0, 100, SIZE)
    inputs = [
        (draws if dtype is not DType.BOOL else draws % 2).astype(dtype.numpy) for dtype in DType
    ]
    sources = [parameter_like(b, "x", x) for x in inputs]
    for stride, masking in itertools.product([0, 1, -1, 2, 3, 4, 9, None], range(5)):
        source, lanes = rng.choice(sources), rng.choice([1, 2, 5, 8, 16])
        lane, out = Index.lane(lanes), b.parameter("y", source.dtype, (2, SIZE))
        with b.loop("clear", 2 * SIZE) as at:
            b.write(out, at, Literal(1, VectorType(source.dtype)))
        with b.loop("i", 3) as i:
            step = (lane * 7 + i) % 17 if stride is None else lane * stride
            limits = [None, (lane, 3), (i, 2), (lane + i, 4), (i, 0)][masking]
            mask = limits and b.let(ex.less(ex.position(limits[0], lanes), limits[1]))
            at = 20 + 50 * i + step
            b.write(out, i * lanes + lane, ex.read(source, at, lanes, mask))
            b.write(out, SIZE + at, ex.read(source, i + lane, lanes), mask)
    agree(b.finish("accesses"), inputs, target)


@pytest.mark.parametrize("target", TARGETS)
def test_masked_lanes_touch_no_memory(agree, target):
    b, lane, far = Builder(), Index.lane(8), 1 << 44
    count = b.parameter("count", DType.I64, ())
    x, out = (b.parameter(name, DType.F32, (8,)) for name in ("x", "out"))
    total = ex.read(x, lane, 8)
    limit = ex.splat(ex.read(count, 0), 8)
    for mask in ex.less(ex.position(lane, 8), limit), ex.less(0, limit):
        for stride in 0, 1, -1, 2, 100:
            total = b.let(ex.add(total, ex.read(x, far + stride * lane, 8, mask)))
            b.write(out, far + stride * lane, total, mask)
    b.write(out, lane, total)
    (y,) = agree(b.finish("masked"), [np.array(0), np.arange(8, dtype=np.float32)], target)
    assert y.tolist() == list(range(8))


@pytest.mark.parametrize("target", TARGETS)
def test_gathers_by_loaded_indices(agree, target):
    b, lane = Builder(), Index.lane(8)
    inputs = [np.array([5, 0, 7, 7, 2, 1, 3, 6]), np.arange(24, dtype=np.float32)]
    ids, x = (parameter_like(b, "x", array) for array in inputs)
    out = b.parameter("out", DType.F32, (8,))
    row = b.index(ex.read(ids, lane, 8), 0, 7)
    b.write(out, lane, ex.read(x, 3 * row + row % 3, 8))
    (y,) = agree(b.finish("gather"), inputs, target)
    assert y.tolist() == (3 * inputs[0] + inputs[0] % 3).tolist()


@pytest.mark.parametrize("target", DOT_TARGETS)
def test_dot_products_are_exact(agree, target):
    rng, b = np.random.default_rng(0), Builder()
    unsigned, signed = rng.integers(0, 256, 128, np.uint8), rng.integers(-128, 128, 128, np.int8)
    unsigned[:8], signed[:4], signed[4:8] = 255, -128, 127  # these saturate 16-bit sums
    halves = [rng.standard_normal(64).astype(DType.BF16.numpy) for _ in range(2)]
    words = rng.integers(-(2**15) + 1, 2**15, (2, 64), np.int16)
    inputs = [unsigned, signed, *halves, *words, unsigned // 2, signed[::-1].copy()]
    u8, i8, *buffers, u7, other = (parameter_like(b, "x", x) for x in inputs)
    forms = [(DType.F32, buffers[:2]), (DType.I32, buffers[2:]), (DType.I16, (u7, i8))]
    for lanes in 1, 3, 4, 8, 16, 32:
        for dtype, pair in *forms, (DType.I32, (other, i8)), (DType.I32, (u8, i8)):
            width, count = 4 * lanes // pair[0].dtype.bytes, 4 * lanes // dtype.bytes
            factors = [ex.read(x, Index.lane(width), width) for x in pair]
            total = ex.dot(Literal(3, VectorType(dtype, count)), *factors)
            b.write(b.parameter("y", dtype, (count,)), Index.lane(count), total)
    type, factors = VectorType(DType.I32, 4), [ex.read(x, Index.lane(16), 16) for x in (u8, i8)]
    square = Apply(Fn.MATRIX_DOT, (Literal(3, type), *factors), type)
    b.write(b.parameter("y", DType.I32, (4,)), Index.lane(4), square)
    *_, sums, square = agree(b.finish("dots"), inputs, target)
    assert sums.tolist() == (3 + (unsigned.astype(int) * signed).reshape(-1, 4).sum(1)).tolist()
    assert square[1] == 3 + unsigned[:8].astype(int) @ signed[8:16]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("lanes", [1, 4, 8, 16])
def test_saturation_and_lookup(agree, target, lanes):
    x = np.concatenate([edge_values(DType.F32), np.arange(-130, 260, 17) + 0.5], dtype=np.float32)

    def functions(b, x):
        table = ex.convert(ex.position(3 * Index.lane(16), 16, DType.I32), DType.F32)
        codes = ex.convert(ex.saturate(x, DType.U8), DType.U32)
        narrow = [ex.saturate(x, dtype) for dtype in (DType.U8, DType.I8, DType.U16, DType.I16)]
        return [*narrow, Apply(Fn.LOOKUP, (table, codes), x.type)]

    agree(lanes_kernel(functions, [x], lanes), [x], target)


@pytest.mark.parametrize("target", TARGETS)
def test_float_functions_give_the_same_bits_everywhere(agree, target):
    x = np.concatenate([edge_values(DType.F32), np.linspace(-110, 110, 42)], dtype=np.float32)
    fns = UnaryFn.EXP, UnaryFn.GELU, UnaryFn.TANH, UnaryFn.LOG, UnaryFn.SIN, UnaryFn.ERF

    def functions(b, x):
        casts = [ex.convert(ex.convert(x, half), DType.F64) for half in (DType.F16, DType.BF16)]
        return casts + [scalar.unary(b, fn, x) for fn in fns]

    agree(lanes_kernel(functions, [x], TARGETS[target].vector_bytes // 4), [x], target)


@pytest.mark.parametrize("count", [-1, 0, 1, 6])
def test_registers_flow_through_branches_and_empty_loops(agree, count):
    b = Builder()
    limit, out = b.parameter("limit", DType.I64, ()), b.parameter("out", DType.I64, (4,))
    stop = b.index(ex.read(limit, 0), -1, 6)
    r = b.local("r", integer(1), 4)
    with b.loop("i", stop) as i:
        previous = b.let(r[0])
        b.assign(r[0], r[1])
        b.assign(r[1], ex.add(previous, r[1]))
        with b.when(ex.equal(ex.position(i % 2), 0)):
            with b.loop("j", 4, i) as j:
                b.assign(r[2], ex.add(ex.mul(r[2], 3), ex.position(j)))
        with b.otherwise():
            b.assign(r[3], ex.position(i))
    with b.unroll("u", 4) as u:
        b.write(out, u, r[u])
    (y,) = agree(b.finish("flow"), [np.array(count)])
    assert y[1] == [1, 1, 2, 21][[-1, 0, 1, 6].index(count)]


def test_a_read_sees_the_writes_before_it(agree):
    b = Builder()
    out = b.parameter("out", DType.I64, (1,))

    def double_and_add(n):
        b.write(out, 0, ex.add(ex.add(ex.read(out, 0), ex.read(out, 0)), n))

    b.write(out, 0, integer(1))
    double_and_add(1)
    before = b.let(ex.read(out, 0))
    with b.loop("i", 3):
        double_and_add(0)
    with b.when(ex.less(0, ex.read(out, 0))):
        double_and_add(1)
    double_and_add(before)
    assert agree(b.finish("reads"), [])[0].tolist() == [101]


def test_scratch_overlaps_only_where_lifetimes_do_not(agree):
    b, lane = Builder(), Index.lane(16)
    out = b.parameter("out", DType.I32, (2, 64, 16))
    kept = b.scratch("kept", DType.I32, (16,))
    b.write(kept, lane, ex.position(lane, 16, DType.I32))
    with b.unroll("phase", 2) as phase, b.parallel("task", 64) as task:
        first, second = (b.scratch("part", DType.I32, (16,)) for _ in range(2))
        b.write(first, lane, ex.position(task, 16, DType.I32))
        b.write(second, lane, ex.position(phase + lane, 16, DType.I32))
        product = ex.mul(ex.read(first, lane, 16), ex.read(second, lane, 16))
        b.write(out, (64 * phase + task) * 16 + lane, product)
    b.write(out, lane, ex.read(kept, lane, 16))
    kernel = b.finish("phases")
    agree(kernel, [])
    assert compile_program(program_of(kernel, 0), TARGETS["host"]).scratch_bytes == 3 * 64


@pytest.mark.parametrize(("start", "steps"), [(1, 0), (6, 8), (27, 111)])
def test_branches_and_repeats_count_collatz_steps(agree, start, steps):
    def kernel(name, function):
        b = Builder()
        start, state = b.parameter("start", DType.I64, ()), b.parameter("state", DType.I64, (2,))
        flags = b.parameter("flags", DType.BOOL, (2,))
        n, count = map(b.let, function(ex.read(start, 0), ex.read(state, 0), ex.read(state, 1)))
        b.write(state, 0, n)
        b.write(state, 1, count)
        b.write(flags, 0, ex.less(1, n))
        b.write(flags, 1, ex.equal(ex.apply(Fn.AND, n, 1), 0))
        places = (Place(space, 0) for space in (Space.INPUT, Space.OUTPUT, Space.ARENA))
        return Call(b.finish(name), tuple(places))

    begin = kernel("begin", lambda start, n, count: (start, integer(0)))
    halve = kernel("halve", lambda start, n, count: (ex.div(n, 2), ex.add(count, 1)))
    triple = kernel("triple", lambda start, n, count: (ex.fma(n, 3, 1), ex.add(count, 1)))
    loop = Repeat(Place(Space.ARENA, 0), (Branch(Place(Space.ARENA, 1), (halve,), (triple,)),))
    inputs, outputs = (("n", TensorType(DType.I64, ())),), (("y", TensorType(DType.I64, (2,))),)
    (y,) = agree(Program(inputs, outputs, (), (begin, loop), 2), [np.array(start)])
    assert y.tolist() == [1, steps]


@pytest.mark.parametrize(("target", "vectors"), [("avx512", 4), ("avx2", 2)])
def test_the_inner_loop_of_a_product_has_no_spill_and_no_stray_arithmetic(target, vectors):
    lanes = TARGETS[target].vector_bytes // 4
    program = program_of(matmul_kernel(24, 96, 128, 6, vectors, lanes), 3)
    assembly = assembly_text(program, TARGETS[target])
    loop = re.search(r"^(\.LBB\w+):\n((?:\t.*\n)*?)\tjne\t\1$", assembly, re.MULTILINE)[2]
    opcodes = [line.split()[0] for line in loop.splitlines()]
    assert sum(opcode.startswith("vfmadd") for opcode in opcodes) == 6 * vectors
    assert opcodes.count("vbroadcastss") == 6
    assert len(opcodes) <= 6 * vectors + 6 + vectors + 3
    assert "%rsp" not in loop


def test_divisions_leave_the_loops_that_do_not_change_them():
    b = Builder()
    out = b.parameter("out", DType.I64, (1000,))
    with b.loop("i", 50) as i, b.loop("j", 10) as j, b.unroll("u", 2) as u:
        b.write(out, 100 * (i // 7) + 3 * j + u, ex.position(i % 7))
    text = llvm_text(program_of(b.finish("divide"), 0), AVX2)
    assert text.count("udiv") == 1
    assert text.index("udiv") < text.rindex(" phi ")


def test_identical_kernels_compile_once(monkeypatch):
    compile_program(program_of(matmul_kernel(k=17), 3), AVX2)
    compiled, to_object = [], backend.to_object
    monkeypatch.setattr(backend, "to_object", lambda *a: compiled.append(a[0]) or to_object(*a))
    again = dataclasses.replace(matmul_kernel(k=17), name="other")
    for kernel, new in (again, 0), (matmul_kernel(k=19), 1):
        compile_program(program_of(kernel, 3), AVX2)
        assert sum("llvm.fma" in text for text in compiled) == new
