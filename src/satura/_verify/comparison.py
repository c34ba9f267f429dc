"""How far an output may be from its reference, and how far it is."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from satura._verify.quantizers import quantizes
from satura.ir.dtypes import Array, DType
from satura.ir.graph import Graph
from satura.ir.queries import nested_nodes
from satura.ir.types import TensorType

#: Arrays are compared in pieces of this many elements, so that float64 copies stay small.
_PIECE = 1 << 20


@dataclass(frozen=True)
class Tolerance:
    #: "max": the largest difference over the largest reference value. "l2": the ratio of norms.
    metric: Literal["max", "l2"]
    limit: float
    #: The limit that the model's types would have had, if the user gave this one.
    usual_limit: float
    #: Whether activations are rounded to steps. Narrow integer outputs are then measurements.
    is_quantized: bool = False
    #: Whether an output that is within the limit as a whole must be so in each element too.
    by_element: bool = True

    @property
    def is_exact(self) -> bool:
        """Whether the limit is so far below any rounding error that it asks for the same bits."""
        return self.limit < 1e-20


FLOAT64 = Tolerance("max", 1e-5, 1e-5)
FLOAT32 = Tolerance("max", 1e-3, 1e-3)
FLOAT16 = Tolerance("l2", 2e-2, 2e-2)
BFLOAT16 = Tolerance("l2", 5e-2, 5e-2)


def tolerance_for(graph: Graph, precision: str = "f32", limit: float | None = None) -> Tolerance:
    """The tolerance of the coarsest floats in `graph`. Quantization adds only its noise."""
    computed = [node for node in nested_nodes(graph) if not node.is_constant]
    dtypes = {node.dtype for node in computed if isinstance(node.type, TensorType)}
    if DType.BF16 in dtypes or (precision == "bf16" and DType.F32 in dtypes):
        tolerance = BFLOAT16
    elif DType.F16 in dtypes:
        tolerance = FLOAT16
    else:
        tolerance = FLOAT64 if DType.F64 in dtypes and DType.F32 not in dtypes else FLOAT32
    if any(map(quantizes, computed)):
        tolerance = replace(tolerance, metric="l2", is_quantized=True)
    return tolerance if limit is None else replace(tolerance, limit=limit)


@dataclass(frozen=True)
class Difference:
    """Between an output and its reference, where the reference is not NaN."""

    #: Infinite when the two cannot be compared at all.
    error: float
    within: bool
    description: str
    #: The share of elements that are beyond the tolerance.
    share: float = 1.0
    #: Whether `error` is a distance, and not a count of unequal elements.
    is_numeric: bool = False
    #: The part of the error that a wrong scale would explain.
    gain: float = 0.0


def magnitude(value: Any) -> float:
    """The largest finite absolute value of a float array, and 0 for anything else."""
    if not isinstance(value, np.ndarray) or not _is_float(value):
        return 0.0
    pieces = (np.abs(piece[np.isfinite(piece)]) for piece in _pieces(value))
    return max((float(piece.max(initial=0)) for piece in pieces), default=0.0)


def says_nothing(reference: Any) -> bool:
    """Whether `reference` is NaN throughout."""
    if not isinstance(reference, np.ndarray) or not _is_float(reference) or not reference.size:
        return False
    return bool(np.isnan(reference).all())


def has_nan(value: Any) -> bool:
    return isinstance(value, np.ndarray) and _is_float(value) and bool(np.isnan(value).any())


def is_measured(array: Array, tolerance: Tolerance) -> bool:
    """Whether its elements may be near the reference's, where others must be equal."""
    is_narrow = array.dtype.kind in "iu" and array.itemsize <= 2
    return _is_float(array) or (tolerance.is_quantized and is_narrow)


def difference(actual: Any, reference: Any, tolerance: Tolerance, floor: float = 0) -> Difference:
    """`floor` is the least scale of the error, for references that cancel to about zero."""
    if isinstance(reference, dict) and isinstance(actual, dict) and list(actual) == list(reference):
        actual, reference = (np.array(list(x.values())) for x in (actual, reference))
    if isinstance(reference, list) and isinstance(actual, list) and len(actual) == len(reference):
        items = [difference(a, r, tolerance) for a, r in zip(actual, reference)]
        return max(items, key=lambda item: (not item.within, item.error), default=_SAME)
    if actual is None and reference is None:
        return _SAME
    if kind_of(actual) != kind_of(reference) or not isinstance(reference, np.ndarray):
        return Difference(math.inf, False, f"is {kind_of(actual)}, not {kind_of(reference)}")
    if is_measured(reference, tolerance):
        return _numeric_difference(actual, reference, tolerance, floor)
    wrong = int(np.count_nonzero(actual != reference))
    if not wrong:
        return _SAME
    share = wrong / reference.size
    return Difference(share, False, f"differs in {wrong} of {reference.size} elements", share)


_SAME = Difference(0.0, True, "is the same", 0.0)


def _numeric_difference(
    actual: Array, reference: Array, tolerance: Tolerance, floor: float
) -> Difference:
    scale = max(magnitude(reference), floor) or 1.0
    largest = error_squares = reference_squares = along = 0.0
    wrong = 0
    with np.errstate(all="ignore"):
        for got, want in zip(_pieces(actual), _pieces(reference)):
            gap = np.where(np.isnan(want) | (got == want), 0, np.abs(got - want)) / scale
            gap[np.isnan(gap)] = np.inf
            largest = max(largest, float(gap.max()))
            error_squares += float(np.square(gap).sum())
            reference_squares += float(np.square(want[np.isfinite(want)] / scale).sum())
            if tolerance.is_quantized:
                along += float(np.nansum((got - want) / scale * (want / scale)))
            wrong += int(np.count_nonzero(gap > tolerance.limit))
    # The norm is at least the scale, which the floor may have raised.
    norms = math.sqrt(error_squares / max(reference_squares, 1.0))
    error = largest if tolerance.metric == "max" else norms
    description = (
        "differs in where it is NaN or infinite"
        if math.isinf(error)
        else f"has an error of {error:.2g}, over the tolerance of {tolerance.limit:g}"
    )
    share, gain = wrong / max(reference.size, 1), abs(along) / max(reference_squares, 1.0)
    return Difference(error, error <= tolerance.limit, description, share, True, gain)


def _pieces(array: Array) -> Any:
    flat = array.reshape(-1)
    return (flat[i : i + _PIECE].astype(np.float64) for i in range(0, flat.size, _PIECE))


def _is_float(array: Array) -> bool:
    return "float" in array.dtype.name  # also those of ml_dtypes, whose kind is "V"


def kind_of(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    return f"a list of {len(value)}" if isinstance(value, list) else type(value).__name__
