"""The dense, numeric operators of ai.onnx.ml, which scikit-learn pipelines are made of."""

from __future__ import annotations

import math

import numpy as np

from satura.ir import build, dims, ops
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import BinaryFn, Combine, UnaryFn
from satura.ir.types import require
from satura.onnx_io.context import Context, Declined
from satura.onnx_io.operators.idioms import all_of, between, checked_indices, one_of, require_rank
from satura.onnx_io.operators.positions import arg_extreme, flattened
from satura.onnx_io.registry import converter

_DOMAIN = "ai.onnx.ml"


def _features(ctx: Context) -> Node:
    return build.cast(ctx.input(0), DType.F32)


def _floats(ctx: Context, name: str, default: float) -> Node:
    return build.constant(ctx.attribute(name) or [default], DType.F32)


@converter("ArrayFeatureExtractor", domain=_DOMAIN)
def array_feature_extractor(ctx: Context) -> Node:
    x = ctx.input(0)
    return build.gather(build.with_rank(x, max(x.rank, 2)), flattened(ctx.input(1)), -1)


@converter("Binarizer", domain=_DOMAIN)
def binarizer(ctx: Context) -> Node:
    x = ctx.input(0)
    compared = x if x.dtype.is_float else build.cast(x, DType.F64)
    return build.cast(build.less(ctx.attribute("threshold"), compared), x.dtype)


@converter("Imputer", domain=_DOMAIN)
def imputer(ctx: Context) -> Node:
    x = ctx.input(0)
    kind = "float" if x.dtype.is_float else "int64"
    values = ctx.attribute(f"imputed_value_{kind}s")
    missing = ctx.attribute(f"replaced_value_{kind}")
    require(values and x.rank, f"it needs imputed_value_{kind}s, and an input with an axis")
    # As in ONNX Runtime, the features are counted on the second axis, and run through the last.
    features, imputed = x.shape[min(x.rank - 1, 1)], build.constant(values[:1], x.dtype)
    if len(values) > 1 and not dims.differ(features, len(values)):
        count = build.scalar(len(values), DType.I64)
        period = build.where(build.equal(count, features), count, 1)
        position = build.binary(
            BinaryFn.MOD, build.iota(dims.product(x.shape[x.rank > 1 :])), period
        )
        imputed = build.gather(build.constant(values, x.dtype), position)
        imputed = build.reshape(imputed, x.shape[x.rank > 1 :])
    is_missing = build.unary(UnaryFn.IS_NAN, x) if math.isnan(missing) else build.equal(x, missing)
    return build.where(is_missing, imputed, x)


@converter("OneHotEncoder", domain=_DOMAIN, limits="Integer categories")
def one_hot_encoder(ctx: Context) -> Node:
    x, listed = ctx.input(0), ctx.attribute("cats_int64s")
    if not listed:
        raise Declined("its categories are strings")
    # Of equal categories, the last gets the one.
    last = {category: index for index, category in enumerate(listed)}
    counts = build.constant([last[category] == index for index, category in enumerate(listed)])
    ids = build.unsqueeze(build.cast(x, DType.I64), [x.rank])
    is_hot = build.equal(ids, build.constant(listed, DType.I64))
    if len(last) < len(listed):
        is_hot = all_of(is_hot, counts)
    if x.dtype.is_float:  # whatever the cast makes of NaN or of a huge number
        is_hot = all_of(is_hot, build.unsqueeze(between(x, -(2.0**62), 2.0**62), [x.rank]))
    hot = build.cast(is_hot, DType.F32)
    if ctx.attribute("zeros"):
        return hot
    is_known = build.less(0, build.reduce(Combine.SUM, hot, [-1]))
    zero = checked_indices(build.full(is_known.shape, 0, DType.I64), 1, is_known)
    return build.add(hot, build.cast(zero, DType.F32))


@converter("Scaler", domain=_DOMAIN, limits="The features must be on the last axis")
def scaler(ctx: Context) -> Node:
    x = ctx.input(0) if ctx.input(0).dtype.is_float else _features(ctx)
    offset = build.cast(_floats(ctx, "offset", 0), x.dtype)
    scale = build.cast(_floats(ctx, "scale", 1), x.dtype)
    count = max(offset.tensor.size, scale.tensor.size)
    if x.rank > 2 and count > 1 and x.shape[-1] != count:
        raise Declined("its features may not be on the last axis")
    return build.cast(build.mul(build.sub(x, offset), scale), DType.F32)


@converter("Normalizer", domain=_DOMAIN)
def normalizer(ctx: Context) -> Node:
    x = require_rank(_features(ctx), "X", 1, 2)
    match one_of(ctx, "norm", "MAX", "L1", "L2"):
        case "MAX":
            norm = build.reduce(Combine.GREATEST, x, [-1])
        case "L1":
            norm = build.reduce(Combine.SUM, build.unary(UnaryFn.ABS, x), [-1])
        case _:
            norm = build.unary(UnaryFn.SQRT, build.reduce(Combine.SUM, build.mul(x, x), [-1]))
    return build.div(x, build.where(build.equal(norm, 0), 1, norm))


@converter("LinearRegressor", domain=_DOMAIN, limits="No `post_transform`")
def linear_regressor(ctx: Context) -> Node:
    if ctx.attribute("post_transform") != "NONE":
        raise Declined("post_transform is not supported")
    return _linear_scores(ctx, ctx.attribute("targets"))


@converter(
    "LinearClassifier",
    domain=_DOMAIN,
    limits="Integer labels, one score per class; no `SOFTMAX_ZERO` or `PROBIT`",
)
def linear_classifier(ctx: Context) -> list[Node]:
    labels, transform = ctx.attribute("classlabels_ints"), ctx.attribute("post_transform")
    if not labels:
        raise Declined("its labels are strings")
    if len(labels) < 2 or len(ctx.attribute("intercepts", ())) != len(labels):
        raise Declined("it does not have one score for each class")
    scores = _linear_scores(ctx, len(labels))
    best = build.squeeze(arg_extreme(Combine.GREATEST, scores, 1), [1])
    if transform == "SOFTMAX":
        scores = ops.Softmax(1)(scores)
    elif transform == "LOGISTIC":
        scores = build.unary(UnaryFn.SIGMOID, scores)
    elif transform != "NONE":
        raise Declined(f"post_transform {transform} is not supported")
    return [build.gather(build.constant(labels, DType.I64), best), scores]


def _linear_scores(ctx: Context, count: int) -> Node:
    x = build.with_rank(_features(ctx), 2)
    weights = np.array(ctx.attribute("coefficients", ()), np.float32)
    fits = count > 0 and not dims.differ(weights.size, count * x.shape[1])
    require(fits, f"{weights.size} coefficients do not fit {count} scores of {x.type}")
    product = build.matmul(x, build.constant(weights.reshape(count, -1).T.copy()))
    return build.add(product, _floats(ctx, "intercepts", 0))
