"""Maps an image into this process, and binds it to the C library."""

from __future__ import annotations

import ctypes
import mmap
import os
import struct
from functools import cache
from typing import Any

from satura.ir.errors import LoadError, UnsupportedError
from satura.ir.native import Image, NativeCode
from satura.ir.target import Target, host
from satura.ir.target.features import Architecture

#: Each jumps to the address that follows it.
_JUMPS = {
    Architecture.X86_64: bytes.fromhex("ff2502000000cccc"),  # jmp *2(%rip); int3; int3
    Architecture.AARCH64: struct.pack("<II", 0x58000050, 0xD61F0200),  # ldr x16, .+8; br x16
}


def why_not_runnable(target: Target) -> str | None:
    """What keeps this machine from running code for `target`, or None if it can."""
    try:
        architecture = host.architecture()
    except UnsupportedError as error:
        return str(error)
    if target.triple != architecture.triple:
        return f"the code is for {target.triple}, and this machine is {architecture.triple}"
    if missing := sorted(target.features - host.features()):
        return f"this CPU lacks {', '.join(missing)}, which the code uses"
    return None


class Library:
    """Executable memory, which is unmapped when this object dies."""

    def __init__(self, code: NativeCode) -> None:
        if reason := why_not_runnable(code.target):
            raise LoadError(f"{reason}: optimize the model again for this machine")
        self._symbols = code.image.symbols
        self._memory = mmap.mmap(-1, len(code.image.code), flags=mmap.MAP_PRIVATE)
        self._memory.write(_bound(code.image))
        self._address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        extent = ctypes.c_void_p(self._address), ctypes.c_size_t(len(self._memory))
        # On aarch64 the kernel also makes the instruction cache coherent here.
        if _c_library().mprotect(*extent, mmap.PROT_READ | mmap.PROT_EXEC):
            reason = os.strerror(ctypes.get_errno())
            raise LoadError(f"the system does not let this process run generated code: {reason}")

    def function(self, name: str, result: Any, *parameters: Any) -> Any:
        """A callable that releases the GIL, and keeps this library mapped."""
        function: Any = ctypes.CFUNCTYPE(result, *parameters)(self._address + self._symbols[name])
        function.library = self
        return function


def _bound(image: Image) -> bytearray:
    code = bytearray(image.code)
    for name, offset in image.imports.items():
        try:
            address = ctypes.cast(getattr(_c_library(), name), ctypes.c_void_p).value
        except AttributeError:
            raise LoadError(f"the C library has no function {name!r}") from None
        stub = _JUMPS[host.architecture()] + struct.pack("<Q", address)
        code[offset : offset + len(stub)] = stub
    return code


@cache
def _c_library() -> ctypes.CDLL:
    """The symbols of this process. Python itself needs libm and threads, so they are there."""
    return ctypes.CDLL(None, use_errno=True)
