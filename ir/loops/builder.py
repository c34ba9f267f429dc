"""Builds a kernel's statements in the order in which Python runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from satura.ir import dims
from satura.ir.dims import Dim
from satura.ir.dtypes import DType
from satura.ir.loops import syntax
from satura.ir.loops.index import LANE, Index, IndexLike, Variable, maximum
from satura.ir.loops.syntax import (
    Buffer,
    Expr,
    Kernel,
    Literal,
    Name,
    Register,
    Schedule,
    Statement,
    VectorType,
)


@dataclass(frozen=True)
class Registers:
    """The slots of a `Local`."""

    name: str
    type: VectorType

    def __getitem__(self, slot: IndexLike) -> Register:
        return Register(self.name, Index.of(slot), self.type)


class Builder:
    def __init__(self, sizes: Sequence[str] = ()) -> None:
        self._sizes = tuple(sizes)
        self._derived: dict[Dim, str] = {}
        self._parameters: list[Buffer] = []
        self._blocks: list[list[Statement]] = [[]]
        self._names = Counter([LANE, *sizes])

    def finish(self, name: str) -> Kernel:
        derived = tuple((symbol, value) for value, symbol in self._derived.items())
        return Kernel(name, tuple(self._parameters), tuple(self._blocks[0]), self._sizes, derived)

    def derive(self, hint: str, value: Dim) -> Dim:
        """A symbol for `value`, which must not be negative wherever the symbol is used."""
        if isinstance(value, int) or dims.symbol_name(value):
            return value
        if value not in self._derived:
            self._derived[value] = self._fresh(hint)
        return dims.symbol(self._derived[value])

    def emit(self, statement: Statement) -> None:
        self._blocks[-1].append(statement)

    def parameter(self, hint: str, dtype: DType, extents: Sequence[Dim]) -> Buffer:
        self._parameters.append(Buffer(self._fresh(hint), dtype, tuple(extents)))
        return self._parameters[-1]

    def scratch(self, hint: str, dtype: DType, extents: Sequence[Dim]) -> Buffer:
        buffer = Buffer(self._fresh(hint), dtype, tuple(extents))
        self.emit(syntax.Scratch(buffer))
        return buffer

    def let(self, value: Expr, hint: str = "t") -> Expr:
        """Computes `value` here, once."""
        if isinstance(value, Name | Literal):
            return value
        name = self._fresh(hint)
        self.emit(syntax.Let(name, value))
        return Name(name, value.type)

    def index(self, value: Expr, low: IndexLike, high: IndexLike, hint: str = "at") -> Index:
        """An int64 value as an index, which the caller knows to lie in [low, high]."""
        name = self._fresh(hint)
        self.emit(syntax.Let(name, value))
        return Index.of(Variable(name, low, high, varies=value.type.lanes > 1))

    def local(self, hint: str, initial: Expr, count: int = 1) -> Registers:
        name = self._fresh(hint)
        self.emit(syntax.Local(name, count, initial))
        return Registers(name, initial.type)

    def assign(self, register: Register, value: Expr) -> None:
        self.emit(syntax.Assign(register, value))

    def write(
        self, buffer: Buffer, index: IndexLike, value: Expr, mask: Expr | None = None
    ) -> None:
        self.emit(syntax.Write(buffer, Index.of(index), value, mask))

    def prefetch(self, buffer: Buffer, index: IndexLike, level: int = 2) -> None:
        self.emit(syntax.Prefetch(buffer, Index.of(index), level))

    def loop(
        self, hint: str, stop: IndexLike, start: IndexLike = 0
    ) -> AbstractContextManager[Index]:
        return self._for(hint, Index.of(start), Index.of(stop), Schedule.SERIAL)

    def unroll(self, hint: str, count: int) -> AbstractContextManager[Index]:
        return self._for(hint, Index(), Index.of(count), Schedule.UNROLLED)

    def parallel(self, hint: str, count: Dim) -> AbstractContextManager[Index]:
        return self._for(hint, Index(), Index.of(count), Schedule.PARALLEL)

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self._block() as body:
            yield
        self.emit(syntax.When(condition, tuple(body)))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The other arm of the `when` that has just ended."""
        branch = self._blocks[-1].pop()
        assert isinstance(branch, syntax.When)
        with self._block() as body:
            yield
        self.emit(syntax.When(branch.condition, branch.then, tuple(body)))

    @contextmanager
    def _for(self, hint: str, start: Index, stop: Index, schedule: Schedule) -> Iterator[Index]:
        if stop - start == Index.of(1):
            yield start
            return
        # Bounds that are numbers anyway are given as such, so that nothing is proved about them.
        bounds: tuple[IndexLike, IndexLike] = start, stop - 1
        if not start.is_open and not stop.is_open:
            bounds = start.low, maximum(stop - 1, start.low).high
        counter = Variable(self._fresh(hint), *bounds)
        with self._block() as body:
            yield Index.of(counter)
        if (stop - start).high > 0:
            self.emit(syntax.For(counter, start, stop, schedule, tuple(body)))

    @contextmanager
    def _block(self) -> Iterator[list[Statement]]:
        self._blocks.append([])
        yield self._blocks[-1]
        self._blocks.pop()

    def _fresh(self, hint: str) -> str:
        self._names[hint] += 1
        count = self._names[hint]
        return hint if count == 1 else f"{hint}_{count}"
