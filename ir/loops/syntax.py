"""The grammar of a kernel: typed vector expressions, and the statements that order them."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from satura.ir import dims
from satura.ir.calls import Fault
from satura.ir.dims import Dim, Shape
from satura.ir.dtypes import DType
from satura.ir.loops.index import Index, Variable


@dataclass(frozen=True)
class VectorType:
    """`lanes` elements; one lane is a scalar. Half floats can be moved and converted, no more."""

    dtype: DType
    lanes: int = 1

    def __str__(self) -> str:
        return f"{self.dtype}x{self.lanes}" if self.lanes > 1 else str(self.dtype)


@dataclass(frozen=True)
class Buffer:
    """Flat memory, addressed in elements. A bool takes one byte. Accesses stay within its size."""

    name: str
    dtype: DType
    extents: Shape

    @property
    def bytes(self) -> Dim:
        return dims.product(self.extents) * self.dtype.bytes


class Fn(StrEnum):
    """Lane-wise unless noted. Operands have the result's type unless noted."""

    ADD = "add"  # integers wrap
    SUB = "sub"
    MUL = "mul"
    DIV = "div"  # integers truncate; x / 0 and least / -1 are undefined
    REM = "rem"  # has the dividend's sign; undefined where DIV is
    FMA = "fma"  # a * b + c, rounded once
    NEG = "neg"
    ABS = "abs"
    MAX = "max"  # b if a < b else a, so a NaN in `a` comes through and one in `b` does not
    MIN = "min"  # b if a > b else a
    SQRT = "sqrt"
    FLOOR = "floor"
    CEIL = "ceil"
    ROUND = "round"  # ties to even
    SCALE = "scale"  # float32 a * 2**b, for a whole b within +-252; a NaN in `a` comes through
    SCALE_NEAR = "scale_near"  # the same for b within +-126, which is quicker on most CPUs
    AND = "and"
    OR = "or"
    XOR = "xor"
    NOT = "not"
    SHL = "shl"  # the count is less than the width
    SHR = "shr"  # arithmetic for signed types
    EQ = "eq"  # comparisons give bool; with a NaN only NE holds
    NE = "ne"
    LT = "lt"
    LE = "le"
    SELECT = "select"  # (bool vector or bool scalar, a, b)
    CONVERT = "convert"  # by value, as the graph's Cast; never undefined
    BITCAST = "bitcast"  # the same bits; the lanes may differ
    SPLAT = "splat"  # a scalar in every lane
    SATURATE = "saturate"  # float32 to the nearest integer of 8 or 16 bits; NaN gives the least
    LOOKUP = "lookup"  # (f32x16, u32xN): the lanes of the first that the second's low 4 bits name
    #: (sums, a, b), all of one width: adds to each sum the products of the narrower lanes under it.
    #: Integer sums wrap, but the two products that go to an int16 must fit one together.
    DOT = "dot"
    #: (i32x4, u8x16, i8x16): adds the 2x2 products of two rows of eight with two columns of eight.
    MATRIX_DOT = "matrix_dot"


COMPARISONS = (Fn.EQ, Fn.NE, Fn.LT, Fn.LE)


class Expr:
    """A pure value. Trees are evaluated where they stand: share one through `Let`."""

    type: VectorType


@dataclass(frozen=True, eq=False)
class Literal(Expr):
    """One number in every lane."""

    value: float
    type: VectorType


@dataclass(frozen=True, eq=False)
class Name(Expr):
    """The value bound by a `Let`. An int64 one may also appear in an `Index`, by its name."""

    name: str
    type: VectorType


@dataclass(frozen=True, eq=False)
class Register(Expr):
    """One slot of a `Local`. The slot is a constant once unrolled loops are unrolled."""

    name: str
    slot: Index
    type: VectorType


@dataclass(frozen=True, eq=False)
class Position(Expr):
    """An index as an int32 or int64 value."""

    index: Index
    type: VectorType


@dataclass(frozen=True, eq=False)
class Read(Expr):
    """buffer[index] in each lane: a broadcast, a plain load or a gather, by its lane stride.

    Lanes where `mask` is false touch no memory and give zero. It has the lanes of the result.
    """

    buffer: Buffer
    index: Index
    type: VectorType
    mask: Expr | None = None


@dataclass(frozen=True, eq=False)
class Apply(Expr):
    fn: Fn
    operands: tuple[Expr, ...]
    type: VectorType


@dataclass(frozen=True, eq=False)
class Shuffle(Expr):
    """The chosen lanes of `first` followed by `second`, which have one type."""

    first: Expr
    second: Expr
    picks: tuple[int, ...]
    type: VectorType


@dataclass(frozen=True, eq=False)
class MathCall(Expr):
    """A float64 function of the C library, such as "atan", applied to each lane."""

    function: str
    operands: tuple[Expr, ...]
    type: VectorType


@dataclass(frozen=True, eq=False)
class Entropy(Expr):
    """A uint64 scalar that differs from one kernel call to the next, and not within one."""

    type: VectorType = VectorType(DType.U64)


@dataclass(frozen=True, eq=False)
class Previous(Expr):
    """In a parallel loop from 0, the iteration that this thread has just run, or -1.

    It may be -1 at any time. If it is not, scratch memory that the loop's body declares before
    any other holds what that iteration left there.
    """

    type: VectorType = VectorType(DType.I64)


class Statement:
    """Names are unique within a kernel, and visible to the end of their block."""


Block = tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Let(Statement):
    name: str
    value: Expr


@dataclass(frozen=True, eq=False)
class Local(Statement):
    """`count` mutable registers, each starting as `initial`."""

    name: str
    count: int
    initial: Expr


@dataclass(frozen=True, eq=False)
class Assign(Statement):
    register: Register
    value: Expr


@dataclass(frozen=True, eq=False)
class Write(Statement):
    """buffer[index] = value in each lane where `mask` holds: a plain store or a scatter."""

    buffer: Buffer
    index: Index
    value: Expr
    mask: Expr | None = None


@dataclass(frozen=True, eq=False)
class Prefetch(Statement):
    """Asks for a cache line in level 1 or 2. The index may lie outside the buffer."""

    buffer: Buffer
    index: Index
    level: int


@dataclass(frozen=True, eq=False)
class Scratch(Statement):
    """Declares uninitialised, 64-byte-aligned memory that belongs to the running thread."""

    buffer: Buffer


class Schedule(StrEnum):
    SERIAL = "for"
    #: Constant bounds.
    UNROLLED = "unroll"
    #: From 0, in no other parallel loop. Of what lies outside it, the bound and the body see only
    #: the parameters, the sizes and the counters of unrolled loops.
    #: A thread tends to get consecutive iterations, and the same share of every such loop.
    PARALLEL = "parallel"


@dataclass(frozen=True, eq=False)
class For(Statement):
    """counter = start, ..., stop - 1, which may be no iteration at all."""

    counter: Variable
    start: Index
    stop: Index
    schedule: Schedule
    body: Block


@dataclass(frozen=True, eq=False)
class When(Statement):
    """A branch on a bool scalar."""

    condition: Expr
    then: Block
    otherwise: Block = ()


@dataclass(frozen=True, eq=False)
class Check(Statement):
    """Unless every lane holds, ends this task, and the run fails after this kernel."""

    condition: Expr
    fault: Fault


@dataclass(frozen=True, eq=False)
class Kernel:
    """Parameters are aligned to their elements only. One that is written overlaps no other."""

    name: str
    parameters: tuple[Buffer, ...]
    body: Block
    #: The symbols of its extents and indices, whose values each call passes.
    sizes: tuple[str, ...] = ()
    #: More symbols, each computed once a call from those before it.
    derived: tuple[tuple[str, Dim], ...] = ()
