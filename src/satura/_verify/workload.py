"""What a run of a graph amounts to at given sizes: its work, its rows and its empty tensors."""

from __future__ import annotations

from collections import Counter

from satura._verify.fitting import Group, Sizes
from satura._verify.operands import caches_of
from satura.ir import dims, ops
from satura.ir.dims import Dim
from satura.ir.graph import Graph, Node, Trait
from satura.ir.queries import bodies, nested_nodes
from satura.ir.types import TensorType
from satura.onnx_io.source import expanded_nodes

# Work is counted in multiply-adds of a large product. These are rough ratios of time to that, for
# an element of a weight, of an intermediate tensor, and of a tensor that is drawn or compared.
_WEIGHT, _INTERMEDIATE, _COMPARED = 8, 16, 200

_MOVING = Trait.VIEW | Trait.ELEMENTWISE


class Workload:
    """A size that data decides counts as the inputs' largest, and a body as running once."""

    def __init__(self, graph: Graph) -> None:
        written = [x for x in nested_nodes(graph) if not x.is_constant]
        expansions = (expanded_nodes(node) or [node] for node in written)
        nodes = list(dict.fromkeys(x for found in expansions for x in found if not x.is_constant))
        weights = {x for node in nodes for x in node.inputs if x.is_constant}
        #: How many elements the weights have.
        self.weights = sum(n for n in map(_elements, weights) if isinstance(n, int))
        #: Whether `work` leaves out nodes that satura cannot read.
        self.is_partial = any(isinstance(x.op, ops.Onnx) for x in nodes)
        self._terms: Counter[Dim] = Counter()
        for node in nodes:
            self._terms[_elements(node)] += _INTERMEDIATE
            self._terms[_multiply_adds(node)] += 1
        for node in (*graph.inputs, *graph.outputs):
            self._terms[_elements(node)] += _COMPARED
        self._rows = {x for node in nodes if not isinstance(x := _rows(node), int)}
        self._extents = {x for node in written for x in _shape(node) if not isinstance(x, int)}
        self._readers = {x: caches_of(x) for x in written if not x.op.has(_MOVING)}

    def work(self, sizes: Sizes) -> int:
        terms = (count * max(0, _value(dim, sizes)) for dim, count in self._terms.items())
        return _WEIGHT * self.weights + sum(terms)

    def fewest_rows(self, sizes: Sizes, group: Group) -> int:
        """Of the products and convolutions whose rows depend on `group`, or 0 if there are none."""
        varying = (x for x in self._rows if not dims.symbols(x).isdisjoint(group))
        return min((_value(x, sizes) for x in varying), default=0)

    def may_be_empty(self, sizes: Sizes) -> bool:
        """Whether some tensor is empty, or has a size that data decides."""
        return any(
            not dims.symbols(x) <= sizes.keys() or _value(x, sizes) < 1 for x in self._extents
        )

    def computes_on_nothing(self, sizes: Sizes) -> bool:
        """Whether an empty tensor is more than moved, other than as an empty batch.

        ONNX Runtime's answers to that are arbitrary, and its InstanceNormalization crashes.
        """
        empty = {0, *(x for x in self._extents if _value(x, sizes) < 1)}

        def is_empty_batch(node: Node) -> bool:
            shape = _shape(node)
            return bool(shape) and shape[0] in empty and empty.isdisjoint(shape[1:])

        for node, caches in self._readers.items():
            read = (x for x in node.inputs if not x.is_constant and x not in caches)
            if found := [x for x in read if empty & {*_shape(x)}]:
                is_opaque = isinstance(node.op, ops.Onnx) or bodies(node.op)
                if is_opaque or not all(map(is_empty_batch, (node, *found))):
                    return True
        return False


def _value(dim: Dim, sizes: Sizes) -> int:
    return dims.evaluate(dim, lambda x: sizes[x] if x in sizes else max([1, *sizes.values()]))


def _shape(node: Node) -> dims.Shape:
    return node.shape if isinstance(node.type, TensorType) else ()


def _elements(node: Node) -> Dim:
    return dims.product(_shape(node))


def _multiply_adds(node: Node) -> Dim:
    match node.op:
        case ops.MatMul() | ops.ByteMatMul() | ops.BlockMatMul():
            return _elements(node) * node.inputs[0].shape[-1]
        case ops.Conv():
            return _elements(node) * dims.product(node.inputs[1].shape[1:])
        case ops.ByteConv():
            return _elements(node) * dims.product(node.inputs[2].shape[1:])
        case ops.ConvTranspose():
            return _elements(node.inputs[0]) * dims.product(node.inputs[1].shape[1:])
        case ops.Attention():
            return 2 * _elements(node) * node.inputs[1].shape[-2]
    return 0


def _rows(node: Node) -> Dim:
    match node.op:
        case ops.MatMul() | ops.ByteMatMul() | ops.BlockMatMul() if node.inputs[1].rank == 2:
            return dims.product(node.shape[:-1])
        case ops.MatMul() | ops.ByteMatMul() | ops.Attention():
            return node.shape[-2]
        case ops.Conv() if not all(isinstance(n, int) for n in node.shape[2:]):
            return dims.product((node.shape[0], *node.shape[2:]))
        case ops.ByteConv() if not all(isinstance(n, int) for n in node.shape[1:]):
            return dims.product(node.shape[:-1])
    return 0
