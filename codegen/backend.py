"""LLVM IR text to machine code."""

from __future__ import annotations

import ctypes
from enum import Enum

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from satura.ir.target import Target

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()


class Effort(Enum):
    #: For straight-line glue, where compile time is all that counts.
    QUICK = 0
    #: The back end's optimizations alone. On emitted kernels, IR passes cost time and gain none.
    KERNEL = 1
    #: IR passes too, for the hand-written support code.
    FULL = 2


def complete(text: str, target: Target) -> str:
    """`text` with the triple, and the attributes that its functions name as #0."""
    attributes = {
        "target-features": ",".join(f"+{name}" for name in sorted(target.features)),
        "tune-cpu": target.cpu,
        "prefer-vector-width": "512",
        "min-legal-vector-width": "512",
    }
    listed = " ".join(f'"{key}"="{value}"' for key, value in attributes.items())
    return f'target triple = "{target.triple}"\n{text}attributes #0 = {{ nounwind {listed} }}\n'


def to_object(text: str, target: Target, effort: Effort) -> bytes:
    """Any number of threads may be in here at once."""
    with (
        _machine(target.triple, effort) as machine,
        llvm.create_context() as context,
        _parse(text, target, effort, machine, context) as module,
    ):
        return _emit_unlocked(machine, module)


def to_assembly(text: str, target: Target, effort: Effort) -> str:
    with (
        _machine(target.triple, effort) as machine,
        llvm.create_context() as context,
        _parse(text, target, effort, machine, context) as module,
    ):
        return str(machine.emit_assembly(module))


def _emit_unlocked(machine: llvm.TargetMachine, module: llvm.ModuleRef) -> bytes:
    """`machine.emit_object(module)` without llvmlite's one lock around all of LLVM.

    LLVM needs none between threads that each have their own context and machine. This reaches
    into llvmlite, of which pyproject.toml allows one minor release.
    """
    with ffi.OutputString() as error:
        buffer = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)
        if not buffer:
            raise RuntimeError(str(error))
    try:
        start, size = ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
        return ctypes.string_at(start, size)
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def _parse(
    text: str, target: Target, effort: Effort, machine: llvm.TargetMachine, context: llvm.ContextRef
) -> llvm.ModuleRef:
    module = llvm.parse_assembly(complete(text, target), context)
    module.data_layout = str(machine.target_data)
    module.verify()  # raises, where the back end would abort the process
    if effort is Effort.FULL:
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1))
        builder.getModulePassManager().run(module, builder)
    return module


def _machine(triple: str, effort: Effort) -> llvm.TargetMachine:
    """A baseline CPU, so that code uses the features that its target lists and no others."""
    return llvm.Target.from_triple(triple).create_target_machine(
        opt=min(effort.value, 1), reloc="pic", codemodel="small"
    )
