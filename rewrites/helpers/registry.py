"""How a Python function becomes a fact or a helper of the rule language.

Tensors arrive as IR nodes, vectors as tuples, and dimensions as `Dim`. A guard returns a bool.
Any other function returns None where it has no value, or lets an IndexError, a ValueError or an
ArithmeticError escape.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from satura.ir.dtypes import DType
from satura.ir.estimates import NO_ESTIMATE, Estimate
from satura.ir.graph import Node
from satura.ir.profile import Profile
from satura.ir.target import Target
from satura.rewrites.helpers.constants import Constants
from satura.rewrites.helpers.uses import Uses

TENSOR = "Tensor"
#: The result sort of a relation.
GUARD = "a guard"
#: Each vector sort, with the sort of its items.
VECTORS = {"Ints": "i64", "Floats": "f64", "Shape": "Dim"}
#: No rule has use for a longer vector, and one that kept doubling would exhaust memory.
MAX_VECTOR_LENGTH = 1 << 16

_F = TypeVar("_F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Context:
    """What helpers may know beyond their arguments."""

    constants: Constants = field(default_factory=Constants)
    #: The number of readers of each value of the input graph.
    consumers: Mapping[Node, int] = field(default_factory=dict)
    #: Each term's number, in order of creation.
    order: Mapping[Node, int] = field(default_factory=dict)
    #: None outside the native phases.
    target: Target | None = None
    precision: DType | None = None
    #: Whether two tensors are known to be equal.
    same: Callable[[Node, Node], bool] = operator.is_
    uses: Uses | None = None
    #: See `chains.chain_positions`.
    positions: Mapping[Node, int] = field(default_factory=dict)
    typical: Estimate = NO_ESTIMATE
    #: None outside the phases that only a portable model has.
    profile: Profile | None = None
    #: What `ranges.range_of` has found so far.
    ranges: dict[Node, tuple[float, float, bool]] = field(default_factory=dict)


@dataclass(frozen=True)
class Function:
    parameters: tuple[str, ...]
    result: str
    call: Callable[..., Any]
    takes_context: bool = False


HELPERS: dict[str, tuple[Callable[..., Any], bool]] = {}


def helper(name: str, *, context: bool = False) -> Callable[[_F], _F]:
    """Implements `name`. With `context`, the first argument is a Context."""

    def register(function: _F) -> _F:
        HELPERS[name] = function, context
        return function

    return register


def index(position: int, length: int) -> int:
    """`position`, which may count from the end, as a plain index; IndexError if out of range."""
    return range(length)[position]
