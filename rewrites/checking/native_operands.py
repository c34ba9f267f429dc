"""Proposes operands and attributes for the operators of native.egg, as operands.py does."""

from __future__ import annotations

import math
from collections.abc import Callable

from satura.ir import ops
from satura.ir.dtypes import DType
from satura.ir.graph import Node, Op
from satura.ir.ops import Combine, Window
from satura.rewrites.checking.operands import Site, choose_window


def _image(site: Site, at: int, rank: int | None = None) -> Node:
    """[batch, *spatial, channels], mostly with room for a window."""
    rank = rank or site.pick(at, (1, 2, 2, 2, 3), "spatial rank")
    spatial = (site.pick(at, (3, 4, 5, 6, 7), ("side", axis)) for axis in range(rank))
    shape = (site.leaves.extent(site.names[at], "batch"), *spatial, _count(site, at))
    return site.tensor(at, site.leaves.dtype("", floats_only=True), shape)


def _count(site: Site, at: int) -> int:
    return site.pick(at, (1, 2, 2, 3, 4, 4, 5, 9), "channels")


def _filters(site: Site, groups: int, transposed: bool = False) -> tuple[Window, tuple[int, ...]]:
    """The window of a convolution, and the shape of its weights."""
    x = _image(site, 0)
    channels, window = x.tensor.extent(-1), choose_window(site, 2, x.rank - 2)
    outputs = site.pick(1, (1, _count(site, 1), _count(site, 1)), "per group")
    sizes = (channels, outputs) if transposed else (outputs * groups, channels // groups)
    return window, (*sizes, *window.kernel)


def _groups(site: Site) -> int:
    return site.choose(3, (1, 1, 2, _image(site, 0).tensor.extent(-1)))


def _convolution(site: Site, transposed: bool = False) -> None:
    site.tensor(1, _image(site, 0).dtype, _filters(site, _groups(site), transposed)[1])


def _pool(site: Site) -> None:
    site.choose(0, (Combine.SUM, Combine.GREATEST))
    choose_window(site, 2, _image(site, 1).rank - 2)


def _depthwise(site: Site) -> None:
    x = _image(site, 0)
    site.tensor(1, x.dtype, (math.prod(choose_window(site, 2, x.rank - 2).kernel), x.shape[-1]))


def _packed(site: Site, shape: tuple[int, ...], arrange: Op | None = None) -> Node:
    """Binds the second operand to the panels of weights of this shape, and gives those weights."""
    w = site.leaves.weights(site.names[1], site.arguments[0].dtype, shape)
    site.bind(1, ops.Panels(site.pick(1, (4, 8, 16), "width"))(arrange(w) if arrange else w))
    return w


def _panel_conv(site: Site) -> None:
    groups = _groups(site)
    site.bind(4, _packed(site, _filters(site, groups)[1], ops.FilterMatrix(groups)).shape[0])


def _phase_conv(site: Site) -> None:
    window, shape = _filters(site, 1, transposed=True)
    site.bind(3, _packed(site, shape, ops.PhaseMatrix(window)).shape[1])


def _winograd_conv(site: Site) -> None:
    channels, outputs = _image(site, 0, rank=2).tensor.extent(-1), site.bind(6, _count(site, 1))
    before, after = (site.amounts(4, side, 2, (0, 1, 2)) for side in ("before", "after"))
    site.bind(4, Window((3, 3), (1, 1), (1, 1), before, after))
    filters = ops.WinogradFilters(site.choose(5, ((2, 2), (2, 4), (4, 4))))
    w = _packed(site, (outputs, channels, 3, 3), filters)
    site.bind(2, site.arguments[1].op(ops.FilterMatrix(1)(w)))
    by_channel = ops.Reshape((channels, 9 * outputs))(ops.Transpose((1, 0, 2, 3))(w))
    site.bind(3, ops.RowSizes()(by_channel))


def _product(site: Site, arrange: Op | None = None) -> None:
    a = site.tensor(0, DType.F32, site.leaves.shape(site.names[0], 2))
    columns = site.bind(3 if arrange else 2, _count(site, 1))
    w = _packed(site, (a.tensor.extent(-1), columns), arrange)
    if arrange:
        site.bind(2, ops.RowSizes()(w))


def _strassen(site: Site) -> None:
    _product(site, ops.StrassenMatrices())
    site.choose(4, (False, True))


NATIVE_PROPOSERS: dict[str, Callable[[Site], object]] = {
    "ChannelsLastConv": _convolution,
    "ChannelsLastConvTranspose": lambda site: _convolution(site, transposed=True),
    "ChannelsLastPool": _pool,
    "DepthwiseConv": _depthwise,
    "PairedMatMul": lambda site: _product(site, ops.PairedMatrix()),
    "PanelConv": _panel_conv,
    "PanelMatMul": _product,
    "PhaseConv": _phase_conv,
    "StrassenMatMul": _strassen,
    "WinogradConv": _winograd_conv,
}
