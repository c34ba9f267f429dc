"""Small graphs, rule books from text and a transparent cost model, for tests of the engine."""

import math
from collections import Counter
from dataclasses import dataclass, field

from satura.ir import dims, ops
from satura.ir.dtypes import DType
from satura.ir.graph import Graph, postorder
from satura.ir.types import TensorType
from satura.rewrites import load_rules
from satura.rewrites.language.syntax import Source

NEG, RELU, ABS, EXP = (ops.Unary(ops.UnaryFn(name)) for name in ("Neg", "Relu", "Abs", "Exp"))
ADD, SUB, MUL = (ops.Binary(ops.BinaryFn(name)) for name in ("Add", "Sub", "Mul"))


def tensor(name, *shape, dtype=DType.F32):
    """An extent that is text is a symbol."""
    sizes = tuple(dims.symbol(size) if isinstance(size, str) else size for size in shape)
    return ops.Input(name, TensorType(dtype, sizes))()


def graph_of(*outputs, **extras):
    inputs = tuple(node for node in postorder(outputs) if isinstance(node.op, ops.Input))
    return Graph(inputs, outputs, tuple(f"y{i}" for i in range(len(outputs))), **extras)


def only_rules(text, **options):
    """A book that runs the rules of `text` and no built-in one."""
    book = load_rules([Source("mine.egg", text)], **options)
    return book.only(rule for rule in book.rules if not rule.is_builtin)


def name_of(op):
    return str(getattr(op, "fn", op.name))


def operator_counts(graph):
    return Counter(name_of(node.op) for node in graph.nodes() if node.inputs)


@dataclass
class PriceList:
    """Each operator costs 1 unless it is listed. A listed constant price is per byte."""

    prices: dict = field(default_factory=dict)
    byte: float = 0.0

    def operator(self, op, operands, result):
        return self.prices.get(name_of(op), 1.0)

    def constant(self, type):
        return self.byte * type.bytes


NEVER = math.inf
