"""Runs loop IR as native code."""

import numpy as np
import pytest

from satura.codegen import compile_program
from satura.ir.dtypes import DType
from satura.ir.loops.program import Call, Place, Program, Space
from satura.ir.targets import resolve_target
from satura.ir.types import TensorType
from satura.runtime import Executable, place_weights, why_not_runnable

#: For `parametrize`: the widest vectors of this machine, and the narrower ones of AVX2.
TARGETS = ["host", "x86-64-avx2"]


def runnable(target):
    """The resolved target. Skips the test if this machine cannot run code for it."""
    target = resolve_target(target)
    if reason := why_not_runnable(target):
        pytest.skip(reason)
    return target


def build(program, target="host", threads=2):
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
