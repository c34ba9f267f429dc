"""Proposes rows of the built-in relations that a search would seldom derive by itself."""

from __future__ import annotations

from collections.abc import Callable

from satura.ir.dtypes import DType
from satura.ir.types import TensorType
from satura.rewrites.checking.operands import PROPOSERS, Site


def _wanted(site: Site) -> None:
    site.first(0)


def _fuses(site: Site) -> None:
    site.first(0)
    site.choose(1, (0, 0, 1))


def _has_columns(site: Site) -> None:
    site.choose(0, (2, 3, 4, 5))


def _wanted_product(site: Site) -> None:
    """Only for operands that another row has given."""
    if site.arguments[0]:
        site.tensor(3, DType.I8, (1,) * site.arguments[0].rank)


def _wanted_part(site: Site) -> None:
    sizes = site.choose(2, ((1, 1), (2, 1), (1, 3, 2), (2, 2)))
    shape = site.leaves.shape(site.names[0], least_rank=1)
    axis = site.choose(1, range(len(shape)))
    site.tensor(0, site.leaves.dtype(""), (*shape[:axis], sum(sizes), *shape[axis + 1 :]))
    site.choose(3, range(len(sizes)))


#: These only ask for a form, and state no fact. A rule must be true whatever is asked of it, so
#: such a row need not come from another rule.
REQUESTS: dict[str, Callable[[Site], object]] = {
    "enlarged": _wanted,
    "fuses": _fuses,
    "has-columns": _has_columns,
    "large-image": _wanted,
    "permuted": PROPOSERS["Transpose"],
    "wanted": _wanted,
    "wanted-by-rows": _wanted,
    "wanted-copied": _wanted,
    "wanted-part": _wanted_part,
    "wanted-product": _wanted_product,
    "wanted-strided": _wanted,
}


def _bytes(site: Site, dtype: DType) -> None:
    """The left or the right operand of a product or a convolution, with one depth for both."""
    pick, name = site.leaves.choices.pick, site.names[1]
    depth, outer = pick(("", "depth"), (1, 2, 3, 5)), site.pick(1, (1, 2, 3), "outer")
    is_left = dtype is DType.U8
    shape: tuple[int, ...]
    if pick(("", "is image"), (True, False)):
        sides = (3, 4, 5) if is_left else (1, 1, 2, 3)
        shape = (outer, depth, *(site.pick(1, sides, ("side", axis)) for axis in (0, 1)))
    else:
        shape = (outer, depth) if is_left else (depth, outer)
    site.bind(1, site.leaves.tensor(name, TensorType(dtype, shape), ()))


#: These bind some arguments, and leave the others to the rules that add the row. They come before
#: the operators that read them.
HINTS: dict[str, Callable[[Site], object]] = {
    "signed-bytes": lambda site: _bytes(site, DType.I8),
    "unsigned-bytes": lambda site: _bytes(site, DType.U8),
}
