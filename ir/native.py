"""Compiled code as plain data, and the conventions by which it is called."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from satura.ir.calls import Fault, Work
from satura.ir.target import Target
from satura.ir.types import TensorType

#: Covers the stored files, and the layout of contexts and pools: see codegen/support/.
#: Version 2 added to both what dynamic code needs, and code of version 1 runs as it is.
FORMAT_VERSION = 2

#: int32 ENTRY(context *, void **inputs, void **outputs, void **weights) gives 0 or a fault code.
ENTRY = "satura_main"
#: Only dynamic code has these. int32 SHAPES_ENTRY(context *) checks the inputs' extents in the
#: context's table of shapes, and fills in those of each output that is not lent.
SHAPES_ENTRY = "satura_shapes"
#: void RELEASE(context *, int64 arenas) returns the memory that runs have reserved.
RELEASE = "satura_release"
FAULT_CODES = {fault: code for code, fault in enumerate(Fault, 1)}

#: Of weights, arenas and scratch memory: one cache line.
ALIGNMENT = 64
#: The room that an image leaves for the jump to each function that it imports.
STUB_BYTES = 16
MAX_THREADS = 1024
#: Of one parallel loop.
MAX_TASKS = 1 << 30


@dataclass(frozen=True)
class Image:
    """Linked code and constants that run at any page boundary, and are never written to."""

    code: bytes
    #: The offset of each function.
    symbols: Mapping[str, int]
    #: For each function of the C library, the offset of the stub that its loader fills in.
    imports: Mapping[str, int]


@dataclass(frozen=True)
class CallSite:
    """What reports and errors need to know of a `Call`."""

    kernel: str
    origins: tuple[str, ...]
    work: Work


@dataclass(frozen=True)
class Requirement:
    """What errors need to know of a `Require`."""

    #: It names the ONNX node, and each input and axis that it depends on.
    message: str
    #: The numbers of those inputs.
    inputs: tuple[int, ...]


@dataclass(frozen=True)
class NativeCode:
    target: Target
    image: Image
    inputs: tuple[tuple[str, TensorType], ...]
    outputs: tuple[tuple[str, TensorType], ...]
    weights: tuple[TensorType, ...]
    arena_bytes: int
    #: For each thread. Kernels whose need depends on sizes reserve more themselves.
    scratch_bytes: int
    #: In the order of `Program.calls()`.
    calls: tuple[CallSite, ...]
    #: The rest is for dynamic code. A fault of a size gives its position in `requirements`.
    requirements: tuple[Requirement, ...] = ()
    #: How many `%arena` records the context needs. The first stands for scratch memory.
    arenas: int = 1
    #: The outputs whose address the entry writes to its table. They last until the next run.
    lent_outputs: tuple[int, ...] = ()

    @property
    def is_dynamic(self) -> bool:
        return SHAPES_ENTRY in self.image.symbols


def aligned(size: int, alignment: int = ALIGNMENT) -> int:
    return size + -size % alignment


def pack(sizes: list[int]) -> tuple[list[int], int]:
    """The offsets of aligned blocks laid end to end, and the size of them all."""
    offsets, end = [], 0
    for size in sizes:
        offsets.append(end)
        end += aligned(size)
    return offsets, end


WEIGHTS_FILE = "weights.bin"
WEIGHTS_HEADER = b"satura weights 1\n".ljust(ALIGNMENT, b"\0")


def weights_layout(weights: tuple[TensorType, ...]) -> tuple[list[int], int]:
    """Where each weight lies in the weights file, and the size of that file."""
    offsets, size = pack([len(WEIGHTS_HEADER), *(type.bytes for type in weights)])
    return offsets[1:], size
