"""Facts about the values of constants, and ways to write constants."""

from __future__ import annotations

import math

import numpy as np

from satura.ir import ops
from satura.ir.dims import Shape
from satura.ir.dtypes import DType, widened
from satura.ir.graph import Node
from satura.ir.types import Ints, TensorType
from satura.ir.widening import is_widened
from satura.rewrites.helpers.constants import SMALL
from satura.rewrites.helpers.registry import Context, helper

#: Exporters print constants such as sqrt(2 / pi) with a digit fewer than a full type holds.
_PRINTED_STEPS = 8


@helper("constant")
def constant(x: Node) -> bool:
    return x.is_constant


@helper("varying")
def varying(x: Node) -> bool:
    return not x.is_constant


@helper("uniform", context=True)
def uniform(context: Context, x: Node) -> float | None:
    return context.constants.uniform(x)


@helper("all-zeros", context=True)
def all_zeros(context: Context, x: Node) -> bool:
    sample = context.constants.elements(x)
    return sample is not None and not sample.flat[0] and not sample.any()


@helper("all-ones", context=True)
def all_ones(context: Context, x: Node) -> bool:
    return context.constants.uniform(x) == 1


@helper("all-near", context=True)
def all_near(context: Context, x: Node, number: float) -> bool:
    value = context.constants.uniform(x)
    if value is None or not x.dtype.is_float:
        return value == number
    # Native code widens a float16 constant, which still has only its own digits.
    written = x.inputs[0] if is_widened(x) else x
    if written.dtype.arithmetic is not written.dtype:
        with np.errstate(over="ignore"):
            return value == float(np.array(number).astype(written.dtype.numpy))
    step = float(np.finfo(x.dtype.numpy).eps)
    return math.isclose(value, number, rel_tol=_PRINTED_STEPS * step)


@helper("all-finite", context=True)
def all_finite(context: Context, x: Node) -> bool:
    limits = context.constants.limits(x)
    return limits is not None and all(map(math.isfinite, limits))


@helper("all-nonzero", context=True)
def all_nonzero(context: Context, x: Node) -> bool:
    sample = context.constants.elements(x)
    return sample is not None and bool(sample.all())


@helper("least", context=True)
def least(context: Context, x: Node) -> float | None:
    limits = context.constants.limits(x)
    return limits[0] if limits else None


@helper("greatest", context=True)
def greatest(context: Context, x: Node) -> float | None:
    limits = context.constants.limits(x)
    return limits[1] if limits else None


@helper("identity-matrix", context=True)
def identity_matrix(context: Context, x: Node) -> bool:
    value = context.constants.value(x)
    if value is None or value.ndim < 2 or value.shape[-1] != value.shape[-2] or not value.size:
        return False
    diagonal = np.diagonal(value, axis1=-2, axis2=-1)
    return bool((diagonal == 1).all()) and np.count_nonzero(widened(value)) == diagonal.size


@helper("contents", context=True)
def contents(context: Context, x: Node) -> Ints | None:
    value = context.constants.value(x)
    if value is None or not x.dtype.is_integer or value.size > SMALL:
        return None
    return tuple(value.ravel().tolist())


@helper("scalar")
def scalar(value: float, like: Node) -> Node:
    return ops.Fill(value, like.dtype, (1,) * like.rank)()


@helper("literal")
def literal(values: tuple[float, ...], dtype: DType, shape: Shape) -> Node:
    with np.errstate(all="ignore"):
        array = np.array(values).astype(dtype.numpy)
    return ops.constant(array.reshape(TensorType(dtype, shape).extents))
