"""Whole programs: outputs, control flow, shared kernels and the arena."""

import dataclasses
import itertools
import random

import numpy as np
import pytest

from satura.ir import build, ops
from satura.ir.dtypes import DType
from satura.ir.errors import InputError
from satura.ir.graph import Graph
from satura.ir.interpreter import interpret
from satura.ir.loops.program import Concurrent
from satura.ir.loops.text import program_text
from satura.ir.target.files import resolve_target
from satura.lowering import lower
from support import native
from support.kernels import check, weights
from support.native import run_program, runnable
from support.rewriting import graph_of, tensor

TARGET = resolve_target("x86-64-avx2")
tanh = ops.Unary(ops.UnaryFn.TANH)


def body(inputs, *outputs):
    return Graph(tuple(inputs), outputs, tuple(map(str, range(len(outputs)))))


def test_outputs_that_repeat_or_only_forward():
    x = tensor("x", 4, 6)
    check(tanh(x), ops.Reshape((24,))(tanh(x)), x, weights(3), tanh(x))


def test_equal_layers_share_one_kernel_and_two_buffers():
    x = tensor("x", 64, 64)
    for _ in range(9):
        x = tanh(x)
    program = lower(graph_of(x), TARGET)
    assert (len(program.calls()), len(program.kernels())) == (9, 1)
    assert program.arena_bytes == 2 * x.tensor.bytes


def test_a_node_that_frees_memory_runs_early():
    x, total = tensor("x", 4096), ops.Reduce(ops.Combine.SUM, (0,))
    chain = list(itertools.accumulate(range(8), lambda value, _: tanh(value), initial=x))
    program = lower(graph_of(chain[-1], *map(total, chain[1:])), TARGET)
    assert program.arena_bytes == 2 * x.tensor.bytes


@pytest.mark.parametrize("seed", range(5))
def test_values_that_live_together_never_overlap(seed):
    rng, values = random.Random(seed), [tensor("x", 3, 8)]
    for _ in range(14):
        a, b = rng.choice(values), rng.choice(values)
        values.append(tanh(a) if a.shape[0] + b.shape[0] > 12 else ops.Concat(0)(a, b))
    allocations = lower(graph_of(*values[-3:]), TARGET).allocations
    for a, b in itertools.combinations(allocations, 2):
        together = a.first <= b.last and b.first <= a.last
        assert not (together and a.offset < b.offset + b.bytes and b.offset < a.offset + a.bytes)
    check(*values[-3:])


@pytest.mark.parametrize("taken", [False, True])
def test_branch(taken):
    flag, x = tensor("flag", dtype=DType.BOOL), tensor("x", 5)
    branch = ops.If(body([x], tanh(tanh(x)), x), body([x], weights(5), tanh(x)))(flag, tanh(x))
    check(build.add(ops.Result(0)(branch), ops.Result(1)(branch)), given={flag: taken})


def test_loop_swaps_its_state_and_stacks_results():
    i, a, b, table = (
        tensor("i", dtype=DType.I64),
        tensor("a", 20),
        tensor("b", 20),
        tensor("t", 6, 20),
    )
    step = tanh(tanh(build.add(a, ops.Gather(0)(table, i))))
    going = ops.constant(True)
    loop = ops.Loop(body([i, a, b, table], going, b, step, tanh(step)), 2, 6)
    results = loop(ops.constant(6, DType.I64), going, a, b, tanh(table))
    check(*(tanh(ops.Result(n)(results)) for n in range(3)))


@pytest.mark.parametrize("limit", [0, 3, 100])
def test_loop_ends_by_its_flag_or_its_limit(limit):
    i, x, trips = tensor("i", dtype=DType.I64), tensor("x"), tensor("trips", dtype=DType.I64)
    doubled = build.add(x, x)
    going = ops.Binary(ops.BinaryFn.LESS)(doubled, ops.constant(100, DType.F32))
    loop = ops.Loop(body([i, x], going, doubled), 1, 0)(trips, ops.constant(True), x)
    check(ops.Result(0)(loop), given={trips: limit, x: 1.0})


def test_small_independent_branches_run_side_by_side():
    target = dataclasses.replace(runnable("host"), cores=16)
    inputs = [tensor(f"x{n}", 900 + n) for n in range(4)]
    indices = tensor("indices", 9000, dtype=DType.I64)
    branches = [ops.ArgSort(True)(tanh(x)) for x in inputs]
    graph = graph_of(
        *branches, ops.Gather(0)(inputs[0], ops.Cumulative(ops.Combine.SUM, 0)(indices))
    )
    program = lower(graph, target)
    groups = [step.calls for step in program.steps if isinstance(step, Concurrent)]
    assert max(sum("arg_sort" in call.kernel.name for call in calls) for calls in groups) > 1

    feeds = [np.linspace(-1, 1, x.shape[0], dtype="f") for x in inputs] + [np.zeros(9000, np.int64)]
    for threads in 1, 3:
        results = run_program(program, feeds, threads=threads)
        assert all(map(np.array_equal, results, interpret(graph, feeds)))


def test_a_fault_in_one_of_two_concurrent_kernels_fails_the_run():
    data, updates = tensor("data", 9000, 1), tensor("updates", 9000, 1)
    rows = [tensor(name, 9000, dtype=DType.I64) for name in "ab"]
    graph = graph_of(*(ops.Scatter(ops.Combine.SUM)(data, x, updates) for x in rows))
    program = lower(graph, dataclasses.replace(runnable("host"), cores=4))
    assert isinstance(program.steps[0], Concurrent)
    feeds = {x: np.zeros(x.shape, x.dtype.numpy) for x in graph.inputs}
    feeds[rows[1]][-1] = 9000
    with pytest.raises(InputError, match="out of range"):
        run_program(program, list(feeds.values()))


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_a_staged_block_is_reused_within_a_run_and_never_across_runs(threads):
    target, w = dataclasses.replace(runnable("host"), cores=2), weights(96, 900)
    panels = ops.Panels(target.vector_bytes // 2)(ops.PairedMatrix()(w))
    program = lower(
        graph_of(ops.PairedMatMul(900)(tensor("a", 40, 96), panels, ops.RowSizes()(w))), target
    )
    assert "previous" in program_text(program)
    executable = native.build(program, threads=threads)
    for seed in range(20):
        a = np.random.default_rng(seed).standard_normal((40, 96), "f")
        np.testing.assert_allclose(executable.run([a])[0], a @ w.op.value, atol=2e-4)
