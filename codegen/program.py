"""Compiles a program: each distinct kernel once in a process, then the entry, then the link."""

from __future__ import annotations

import dataclasses
import hashlib
import re
import threading
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from weakref import WeakKeyDictionary

from satura.codegen import backend
from satura.codegen.backend import Effort
from satura.codegen.elf import ObjectFile, read_object
from satura.codegen.entry import emit_entry
from satura.codegen.kernel import emit_kernel
from satura.codegen.linker import link
from satura.codegen.requirements import requirements
from satura.codegen.support import support_module
from satura.ir.loops.program import Program
from satura.ir.loops.syntax import Kernel
from satura.ir.native import CallSite, NativeCode
from satura.ir.target import Target

#: An object takes about 10 KB.
_CACHED_OBJECTS = 4096

_DEFINITION = re.compile(r"^define .*?@([\w.]+)\(", re.MULTILINE)
#: Of a function or a constant. Modules that have one in common spell it alike.
_DECLARATION = re.compile(r"^(?:declare .*?)?@([\w.]+).*\n", re.MULTILINE)
#: LLVM numbers these from 0 in each module.
_LOCAL_LABEL = re.compile(r"(?<!\w)\.L\w+")


@dataclass(frozen=True, eq=False)
class _CompiledKernel:
    symbol: str
    file: ObjectFile
    scratch_bytes: int


_BY_KERNEL: WeakKeyDictionary[Kernel, dict[Target, _CompiledKernel]] = WeakKeyDictionary()
_BY_SYMBOL: OrderedDict[str, _CompiledKernel] = OrderedDict()
_CACHING = threading.Lock()


def compile_program(program: Program, target: Target) -> NativeCode:
    kernels = {kernel: _compiled(kernel, target) for kernel in program.kernels()}
    entry = emit_entry(program, {kernel: done.symbol for kernel, done in kernels.items()})
    files = [
        _support_object(target),
        read_object(backend.to_object(entry, target, Effort.QUICK)),
        *{done.symbol: done.file for done in kernels.values()}.values(),
    ]
    return NativeCode(
        target=target,
        image=link(files),
        inputs=program.inputs,
        outputs=program.outputs,
        weights=tuple(node.tensor for node in program.weights),
        arena_bytes=program.arena_bytes,
        scratch_bytes=max((done.scratch_bytes for done in kernels.values()), default=0),
        calls=tuple(CallSite(c.kernel.name, c.origins, c.work) for c in program.calls()),
        requirements=requirements(program),
        arenas=program.arenas,
        lent_outputs=program.lent_outputs(),
    )


def llvm_text(program: Program, target: Target) -> str:
    """One LLVM module with the kernels and the entry. It only declares the support code."""
    text = "\n".join(text for text, _ in _modules(program, target))
    defined = {match[1] for match in _DEFINITION.finditer(text)}
    declared = {x[0] for x in _DECLARATION.finditer(text) if x[1] not in defined}
    return backend.complete("".join(sorted(declared)) + "\n" + _DECLARATION.sub("", text), target)


def assembly_text(program: Program, target: Target) -> str:
    """The assembly of what `llvm_text` prints, with each part compiled as it is for running."""
    return "\n".join(
        _LOCAL_LABEL.sub(rf"\g<0>_{number}", backend.to_assembly(text, target, effort))
        for number, (text, effort) in enumerate(_modules(program, target))
    )


def _modules(program: Program, target: Target) -> Iterator[tuple[str, Effort]]:
    for kernel in program.kernels():
        yield emit_kernel(kernel, target, kernel.name).text, Effort.KERNEL
    symbols = {kernel: kernel.name for kernel in program.kernels()}
    yield emit_entry(program, symbols), Effort.QUICK


def _compiled(kernel: Kernel, target: Target) -> _CompiledKernel:
    with _CACHING:
        known = _BY_KERNEL.setdefault(kernel, {})
        if target not in known:
            known[target] = _compile_unless_seen(kernel, target)
        return known[target]


def _compile_unless_seen(kernel: Kernel, target: Target) -> _CompiledKernel:
    """A kernel's symbol is the digest of its code, in which none of the loop IR's names appear."""
    module = emit_kernel(kernel, target, "kernel")
    identity = f"{module.scratch_bytes}\n{backend.complete(module.text, target)}"
    symbol = f"kernel_{hashlib.sha256(identity.encode()).hexdigest()[:32]}"
    if symbol not in _BY_SYMBOL:
        file = read_object(backend.to_object(module.text, target, Effort.KERNEL))
        file = dataclasses.replace(file, exports={symbol: file.exports["kernel"]})
        _BY_SYMBOL[symbol] = _CompiledKernel(symbol, file, module.scratch_bytes)
        if len(_BY_SYMBOL) > _CACHED_OBJECTS:
            _BY_SYMBOL.popitem(last=False)
    _BY_SYMBOL.move_to_end(symbol)
    return _BY_SYMBOL[symbol]


@lru_cache(maxsize=16)
def _support_object(target: Target) -> ObjectFile:
    return read_object(backend.to_object(support_module(target), target, Effort.FULL))
