"""Builds a C program against a standalone model and runs it, natively or under qemu."""

import io
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

from satura.codegen import compile_program, write_standalone
from satura.ir.target import host
from satura.ir.target.features import Architecture
from satura.ir.target.files import resolve_target
from satura.runtime import place_weights, save_native
from support.programs import require

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def save_standalone(folder, program, target="host"):
    code = compile_program(program, resolve_target(target))
    save_native(folder, code, place_weights(program.weights))
    write_standalone(folder, code)
    return code


class CProgram:
    """`source`, linked with model.so or model.o of `folder`."""

    source = Path(__file__).with_name("run_model.c")

    def __init__(self, folder, target="host", artifact="model.so", libraries=()):
        self._folder = folder
        self._architecture = Architecture.of(resolve_target(target).triple)
        self._is_foreign = self._architecture is not host.architecture()
        compiler = require(f"{self._architecture}-linux-gnu-gcc" if self._is_foreign else "gcc")
        command = [compiler, *STRICT, f"-I{folder}", self.source, folder / artifact, *libraries]
        subprocess.run([*command, "-Wl,--fatal-warnings", "-o", folder / "run"], check=True)

    def run(self, inputs, threads=2, weights="weights.bin", cpu=None):
        """The finished process. `cpu` names a model of qemu's."""
        command = [self._folder / "run", self._folder / weights, str(threads)]
        if cpu or self._is_foreign:
            root = ["-L", f"/usr/{self._architecture}-linux-gnu"] if self._is_foreign else []
            command = [require(f"qemu-{self._architecture}"), *root, "-cpu", cpu or "max", *command]
        data = b"".join(x.tobytes() for x in inputs)
        return subprocess.run(command, input=data, capture_output=True, timeout=120)

    def outputs(self, inputs, types, **options):
        """The outputs of a run that must succeed, given their tensor types."""
        done = self.run(inputs, **options)
        assert done.returncode == 0, done.stderr
        starts = np.cumsum([0, *(type.bytes for type in types)])
        assert len(done.stdout) == starts[-1]
        return [
            np.frombuffer(done.stdout, type.dtype.numpy, type.size, start).reshape(type.extents)
            for type, start in zip(types, starts)
        ]


class Answer(NamedTuple):
    status: int
    error: str
    #: Arrays, or from satura_infer_shapes the shape and the bytes of each.
    outputs: list


class Claim(NamedTuple):
    """An input whose record gives this shape, whatever its data holds."""

    shape: tuple
    data: bytes = b""


class Lent(NamedTuple):
    """An input that is an output of the last run which succeeded."""

    output: int


class InferringProgram(CProgram):
    source = Path(__file__).with_name("infer_model.c")
    CALLS = ("infer", "infer_into", "infer_shapes")

    def answers(self, requests, code, call="infer", **options):
        """One context's `Answer` to each list of inputs in turn."""
        parts = []
        for inputs in requests:
            parts.append(np.int64(self.CALLS.index(call)))
            for x in inputs:
                if isinstance(x, Lent):
                    parts.append(np.int64(-1 - x.output))
                    continue
                data = x.data if isinstance(x, Claim) else x.tobytes()
                parts += [np.int64([len(x.shape), *x.shape, len(data)]), memoryview(data)]
        done = self.run(parts, **options)
        assert done.returncode == 0, done.stderr
        stream = io.BytesIO(done.stdout)
        return [_answer(stream, code, call != "infer_shapes") for _ in requests]


def _answer(stream, code, has_data):
    def numbers(count):
        return np.frombuffer(stream.read(8 * count), np.int64).tolist()

    status, length = numbers(2)
    answer = Answer(status, stream.read(length).decode(), [])
    for _, type in () if status else code.outputs:
        rank, size = numbers(2)
        shape = tuple(numbers(rank))
        if has_data:
            answer.outputs.append(np.frombuffer(stream.read(size), type.dtype.numpy).reshape(shape))
        else:
            answer.outputs.append((shape, size))
    return answer


def run_emulated(folder, program, inputs, target, cpu=None):
    """The outputs of `program` compiled for any target."""
    save_standalone(folder, program, target)
    types = [type for _, type in program.outputs]
    return CProgram(folder, target).outputs(inputs, types, cpu=cpu)
