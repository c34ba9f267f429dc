"""Compiles a program: each distinct kernel once in a process, then the entry, then the link."""

from __future__ import annotations

import dataclasses
import hashlib
import re
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from weakref import WeakKeyDictionary

from satura.codegen import backend
from satura.codegen.backend import Effort
from satura.codegen.elf import ObjectFile, read_object
from satura.codegen.entry import emit_entry
from satura.codegen.kernel import KernelModule, emit_kernel
from satura.codegen.linker import link
from satura.codegen.requirements import requirements
from satura.codegen.support import support_module
from satura.ir.loops.program import Program
from satura.ir.loops.syntax import Kernel
from satura.ir.native import CallSite, NativeCode
from satura.ir.target import Target
from satura.ir.target.host import usable_cores

#: An object takes about 10 KB.
_CACHED_OBJECTS = 4096
#: LLVM takes about three times as long over a kernel as Python does to write it.
_MOST_THREADS = 4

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
    with ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS), "satura-llvm") as threads:
        support = threads.submit(_support_object, target)
        kernels = _compiled(program.kernels(), target, threads)
        entry = emit_entry(program, {kernel: done.symbol for kernel, done in kernels.items()})
    files = [
        support.result(),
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


def _compiled(
    kernels: Iterable[Kernel], target: Target, threads: Executor
) -> dict[Kernel, _CompiledKernel]:
    """LLVM starts on each new kernel as soon as its text is written."""
    with _CACHING:
        known = {kernel: _BY_KERNEL.setdefault(kernel, {}) for kernel in kernels}
        symbols: dict[Kernel, str] = {}
        started: dict[str, Future[_CompiledKernel]] = {}
        for kernel in (x for x, by_target in known.items() if target not in by_target):
            module = emit_kernel(kernel, target, "kernel")
            symbol = symbols[kernel] = _symbol(module, target)
            if symbol not in _BY_SYMBOL and symbol not in started:
                started[symbol] = threads.submit(_compile, module, symbol, target)
        _BY_SYMBOL.update({symbol: future.result() for symbol, future in started.items()})
        for kernel, symbol in symbols.items():
            known[kernel][target] = _BY_SYMBOL[symbol]
            _BY_SYMBOL.move_to_end(symbol)
        while len(_BY_SYMBOL) > _CACHED_OBJECTS:
            _BY_SYMBOL.popitem(last=False)
        return {kernel: by_target[target] for kernel, by_target in known.items()}


def _symbol(module: KernelModule, target: Target) -> str:
    """The digest of the code, in which none of the loop IR's names appear."""
    identity = f"{module.scratch_bytes}\n{backend.complete(module.text, target)}"
    return f"kernel_{hashlib.sha256(identity.encode()).hexdigest()[:32]}"


def _compile(module: KernelModule, symbol: str, target: Target) -> _CompiledKernel:
    file = read_object(backend.to_object(module.text, target, Effort.KERNEL))
    file = dataclasses.replace(file, exports={symbol: file.exports["kernel"]})
    return _CompiledKernel(symbol, file, module.scratch_bytes)


@lru_cache(maxsize=16)
def _support_object(target: Target) -> ObjectFile:
    return read_object(backend.to_object(support_module(target), target, Effort.FULL))
