"""Proposes inputs and attributes for any ONNX operator, from the kinds that operators mostly take.

Nothing here knows one operator from another: the search keeps the proposals that are valid.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from satura.ir import build
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops.named import Header
from satura.ir.types import TupleType
from satura.rewrites.checking.operands import Site
from satura.rewrites.helpers.registry import TENSOR
from satura.rewrites.language.definitions import CustomOperator
from satura.rewrites.language.onnx_operators import OnnxOperator, single_precision

_FLOATS = (0.25, 0.5, 1.0, 2.0, -1.5, 0.0, 1e-5)
_MODES = ("constant", "edge", "reflect", "nearest", "linear", "tanh", "none", "add", "max")


def propose_call(operator: OnnxOperator, site: Site) -> None:
    count = operator.parameters.count(TENSOR)
    x = site.first(0) if count else None
    for at in range(1, count):
        assert x is not None
        if site.arguments[at] is None:
            _operand(site, at, x)
    defaults = operator.definition.defaults(Header(operator.domain, operator.op_type))
    for at, name in enumerate(operator.fields, count):
        options = _values(operator, operator.parameters[at], site, x.rank if x else 1)
        usual = [defaults[name]] * (len(options) // 3 + 1) if name in defaults else []
        site.choose(at, [*map(single_precision, options), *usual])
    site.choose(len(site.arguments) - 1, (1, 2, 3))


def propose_output(site: Site) -> None:
    if (whole := site.arguments[0]) is not None and isinstance(whole.type, TupleType):
        site.choose(1, range(len(whole.type.items)))


def _operand(site: Site, at: int, x: Node) -> None:
    shape, outer = x.shape, site.leaves.extent("", "outer")
    kernel = (site.pick(at, (1, 2), "kernel"),) * max(x.rank - 2, 0)
    shapes = [shape, (), (), shape[-1:], shape[1:2], (outer,), (*shape[-1:], outer)]
    shapes += [(outer, *shape[-1:]), (outer, *shape[1:2], *kernel)]
    kind = site.pick(at, ("values",) * 5 + ("broadcast", "list", "bytes", "indices"), "role")
    if kind == "broadcast":
        site.beside(at, x)
    elif kind == "list":
        site.bind(at, build.dims_tensor(site.pick(at, _lists(x.rank), "list")))
    else:
        dtype = {"values": x.dtype, "bytes": DType.U8, "indices": DType.I64}[kind]
        if kind == "values" and site.pick(at, (not x.dtype.is_float, False), "is a scale"):
            dtype = DType.F32
        site.tensor(at, dtype, site.pick(at, shapes, "shape"))


def _values(operator: OnnxOperator, sort: str, site: Site, rank: int) -> Sequence[Any]:
    if sort == "i64":
        return (0, 1, 0, 1, -1, 2, *range(rank))
    if sort == "f64":
        return (*_FLOATS, *site.numbers)
    if sort == "Floats":
        return [(x,) * count for x in _FLOATS[:4] for count in (1, 2, rank)]
    if sort == "Ints":
        return _lists(rank)
    if isinstance(definition := operator.definition, CustomOperator):
        return [y for x in definition.clauses for y in re.findall('"(.*?)"', str(x.form))] or [""]
    return _MODES


def _lists(rank: int) -> list[tuple[int, ...]]:
    """Axes, permutations, and a number for each spatial axis or for each end of one."""
    axes, spatial = tuple(range(rank)), max(rank - 2, 1)
    windows = [(n,) * count for n in (0, 1, 1, 2) for count in (spatial, 2 * spatial)]
    return [
        (0,),
        (-1,),
        (1,),
        axes[::-1],
        axes[1:] + axes[:1],
        axes[-2:],
        (1,) * 2 * rank,
        *windows,
    ]
