"""Runs loop IR as native code."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest

from satura.codegen import compile_program
from satura.ir.dtypes import DType
from satura.ir.loops.builder import Builder
from satura.ir.loops.expressions import less, position, read
from satura.ir.loops.index import Index
from satura.ir.loops.program import Call, Place, Program, Space
from satura.ir.loops.verifier import verify_program
from satura.ir.target.files import resolve_target
from satura.ir.types import TensorType
from satura.runtime import Executable, place_weights, why_not_runnable

#: For `parametrize`: the widest vectors of this machine, and the narrower ones of AVX2.
TARGETS = ["host", "x86-64-avx2"]


def baseline():
    """This machine's architecture, with none of its extensions."""
    host = resolve_target("host")
    return dataclasses.replace(host, features=host.features & {"neon"}, vector_bytes=16)


def runnable(target):
    """The resolved target. Skips the test if this machine cannot run code for it."""
    target = resolve_target(target)
    if reason := why_not_runnable(target):
        pytest.skip(reason)
    return target


def build(program, target="host", threads=2):
    verify_program(program)
    code = compile_program(program, runnable(target))
    return Executable(code, place_weights(program.weights), threads)


def run_program(program, inputs, target="host", threads=2):
    return build(program, target, threads).run([np.asarray(x) for x in inputs])


def program_of(kernel, inputs):
    """A program of one call. The first `inputs` parameters are inputs, and the rest outputs."""
    typed = [(p.name, TensorType(p.dtype, p.extents)) for p in kernel.parameters]
    places = [Place(Space.INPUT, n) for n in range(inputs)]
    places += [Place(Space.OUTPUT, n) for n in range(len(typed) - inputs)]
    steps = (Call(kernel, tuple(places)),)
    return Program(tuple(typed[:inputs]), tuple(typed[inputs:]), (), steps, arena_bytes=0)


def run_kernel(kernel, inputs, target="host", threads=2):
    """The kernel's remaining parameters, when its first ones are `inputs`."""
    return run_program(program_of(kernel, len(inputs)), inputs, target, threads)


def parameter_like(builder, name, array):
    return builder.parameter(name, DType.of(array.dtype), array.shape)


def lanes_kernel(function, inputs, lanes):
    """Applies `function(builder, *vectors) -> [vectors]` along flat arrays of one length."""
    b, size = Builder(), len(inputs[0])
    buffers = [parameter_like(b, "x", x) for x in inputs]
    with b.loop("i", -(-size // lanes)) as i:
        at = lanes * i + Index.lane(lanes)
        mask = b.let(less(position(at, lanes), size))
        for result in function(b, *(b.let(read(x, at, lanes, mask)) for x in buffers)):
            b.write(b.parameter("y", result.type.dtype, (size,)), at, result, mask)
    return b.finish("map_lanes")


def map_lanes(function, inputs, lanes, target="host"):
    return run_kernel(lanes_kernel(function, inputs, lanes), inputs, target)


def edge_values(dtype):
    """The values of a type at which functions tend to go wrong, and a few plain ones."""
    if dtype is DType.BOOL:
        return np.array([False, True])
    if dtype.is_float:
        info = ml_dtypes.finfo(dtype.numpy)
        sizes = [0, 0.3, 0.5, 1, 1.5, 2.5, 3, 7.25, 200, np.inf]
        sizes += map(float, (info.smallest_subnormal, info.tiny, info.max))
        return np.array([*sizes, *(-float(size) for size in sizes), np.nan]).astype(dtype.numpy)
    (low, high), width = dtype.limits, 8 * dtype.bytes
    values = [low, low + 1, -7, -2, -1, 0, 1, 2, 3, 7, width - 1, width, 100, high // 2 + 1, high]
    return np.array([value for value in values if value >= low], dtype.numpy)
