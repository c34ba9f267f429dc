"""Reads and writes, each by the cheapest instructions that its lane stride and mask allow."""

from __future__ import annotations

from satura.codegen.arithmetic import reduce_mask
from satura.codegen.conversions import from_bytes, llvm_type, to_bytes
from satura.codegen.indices import Indices
from satura.codegen.ssa import Function
from satura.codegen.values import PTR, Type, Value, constant
from satura.ir.dtypes import DType
from satura.ir.loops.index import Index
from satura.ir.loops.syntax import Buffer, VectorType

#: Up to this stride, whole vectors and shuffles are quicker than a gather.
_MAX_SHUFFLED_STRIDE = 4


class Memory:
    def __init__(self, function: Function, indices: Indices) -> None:
        self._f, self._indices = function, indices
        #: The address of each buffer, by name.
        self.bases: dict[str, Value] = {}
        self._loaded: dict[str, dict[str, Value]] = {}

    def forget(self) -> None:
        """Ends the reuse of loaded values, as every loop and branch must."""
        self._loaded.clear()

    def read(self, buffer: Buffer, index: Index, lanes: int, mask: Value | None) -> Value:
        f = self._f
        type = _stored_type(buffer.dtype, lanes)
        stride = index.lane_stride if lanes > 1 else 1
        if mask and mask.truth:
            mask = None
        if mask and mask.truth is False:
            value = constant(type, 0)
        elif stride == 1:
            value = self._contiguous(buffer, index, type, mask)
        elif stride == 0:
            needed = reduce_mask(f, "or", mask) if mask else None
            scalar = self._contiguous(buffer, index, _stored_type(buffer.dtype, 1), needed)
            value = f.splat(scalar, lanes)
            if mask and not mask.scalar:
                value = f.select(mask, value, constant(type, 0))
        elif stride == -1:
            mask = self._reversed(mask) if mask else None
            value = self._reversed(self._contiguous(buffer, index - (lanes - 1), type, mask))
        elif stride and 1 < stride <= min(_MAX_SHUFFLED_STRIDE, lanes) and _is_uniform(mask):
            value = self._strided(buffer, index, type, stride, mask)
        else:
            pointers = self._addresses(buffer, index, lanes)
            mask = mask or constant(type.of("i1"), True)
            gather = f"call {type} @llvm.masked.gather({pointers}, {mask}, {constant(type, 0)})"
            value = self._load(buffer, type, gather)
        return from_bytes(f, value, buffer.dtype)

    def write(self, buffer: Buffer, index: Index, value: Value, mask: Value | None) -> None:
        f, lanes = self._f, value.type.lanes
        if mask and mask.truth is False:
            return
        self._loaded.pop(buffer.name, None)
        value = to_bytes(f, value)
        stride = index.lane_stride if lanes > 1 else 1
        if stride == -1:
            index, value = index - (lanes - 1), self._reversed(value)
            mask = self._reversed(mask) if mask else None
        if stride not in (1, -1):
            pointers = self._addresses(buffer, index, lanes)
            mask = mask or constant(value.type.of("i1"), True)
            f.do(f"call void @llvm.masked.scatter({value}, {pointers}, {mask})")
            return
        pointer, size = self._address(buffer, index), buffer.dtype.bytes
        store = f"store {value}, {pointer}, align {size}"
        if not mask or mask.truth:
            f.do(store)
        elif _is_uniform(mask):
            with f.region() as arm:
                f.do(store)
            f.branch(mask.scalar or mask, arm)
        else:
            f.do(f"call void @llvm.masked.store({value}, ptr align {size} {pointer.text}, {mask})")

    def prefetch(self, buffer: Buffer, index: Index, level: int) -> None:
        pointer = self._address(buffer, index)
        self._f.do(f"call void @llvm.prefetch({pointer}, i32 0, i32 {4 - level}, i32 1)")

    def _contiguous(self, buffer: Buffer, index: Index, type: Type, mask: Value | None) -> Value:
        pointer, size = self._address(buffer, index), buffer.dtype.bytes
        if mask and not _is_uniform(mask):
            operands = f"ptr align {size} {pointer.text}, {mask}, {constant(type, 0)}"
            return self._load(buffer, type, f"call {type} @llvm.masked.load({operands})")
        if mask:  # reading zeros from elsewhere needs no branch
            count = size * type.lanes
            zeros = Value(PTR, f"@zeros{count}")
            self._f.declarations.add(
                f"{zeros.text} = private constant [{count} x i8] zeroinitializer, align 64"
            )
            pointer = self._f.select(mask.scalar or mask, pointer, zeros)
        return self._load(buffer, type, f"load {type}, {pointer}, align {size}")

    def _strided(
        self, buffer: Buffer, index: Index, type: Type, stride: int, mask: Value | None
    ) -> Value:
        """Loads the span from the first lane to the last, and never an element beyond it."""
        lanes = type.lanes
        result = Value(type, "poison")
        for part in range(stride):
            start = min(part * lanes, (lanes - 1) * (stride - 1))
            loaded = self._contiguous(buffer, index + start, type, mask)
            places = (lane * stride - start for lane in range(lanes))
            picks = [lanes + at if 0 <= at < lanes else lane for lane, at in enumerate(places)]
            result = self._f.shuffle(result, loaded, picks)
        return result

    def _load(self, buffer: Buffer, type: Type, instruction: str) -> Value:
        """A buffer that is written overlaps no other, so only its own writes make a load stale."""
        loaded = self._loaded.setdefault(buffer.name, {})
        if instruction not in loaded:
            loaded[instruction] = self._f.effect(type, instruction)
        return loaded[instruction]

    def _address(self, buffer: Buffer, index: Index) -> Value:
        return self._indices.address(self.bases[buffer.name], index, buffer.dtype.bytes)

    def _addresses(self, buffer: Buffer, index: Index, lanes: int) -> str:
        size = buffer.dtype.bytes
        pointers = self._indices.addresses(self.bases[buffer.name], index, size, lanes)
        return f"{pointers.type} align {size} {pointers.text}"

    def _reversed(self, x: Value) -> Value:
        return x if x.scalar else self._f.shuffle(x, x, range(x.type.lanes)[::-1])


def _stored_type(dtype: DType, lanes: int) -> Type:
    return llvm_type(VectorType(DType.U8 if dtype is DType.BOOL else dtype, lanes))


def _is_uniform(mask: Value | None) -> bool:
    return mask is None or mask.type.lanes == 1 or mask.scalar is not None
