"""Builds a C program against a standalone model and runs it, natively or under qemu."""

import subprocess
from pathlib import Path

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
    """run_model.c, linked with model.so or model.o of `folder`."""

    def __init__(self, folder, target="host", artifact="model.so", libraries=()):
        self._folder = folder
        self._architecture = Architecture.of(resolve_target(target).triple)
        self._is_foreign = self._architecture is not host.architecture()
        compiler = require(f"{self._architecture}-linux-gnu-gcc" if self._is_foreign else "gcc")
        source = Path(__file__).with_name("run_model.c")
        command = [compiler, *STRICT, f"-I{folder}", source, folder / artifact, *libraries]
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


def run_emulated(folder, program, inputs, target, cpu=None):
    """The outputs of `program` compiled for any target."""
    save_standalone(folder, program, target)
    types = [type for _, type in program.outputs]
    return CProgram(folder, target).outputs(inputs, types, cpu=cpu)
