"""The update steps of ai.onnx.preview.training."""

from __future__ import annotations

from collections.abc import Callable

from satura.ir import build
from satura.ir.graph import Node
from satura.ir.ops import BinaryFn, UnaryFn
from satura.ir.types import require
from satura.onnx_io.context import Context
from satura.onnx_io.operators.idioms import one_of
from satura.onnx_io.registry import converter

_DOMAIN = "ai.onnx.preview.training"


def _updated(ctx: Context, states: int, update: Callable[..., list[Node]]) -> list[Node]:
    """Applies update(rate, step, tensor, gradient, *states) to each tensor of the node.

    Inputs and outputs list all tensors first, then all of the next kind, and so on.
    """
    rate, step, *operands = ctx.operands
    count, surplus = divmod(len(operands), 2 + states)
    require(not surplus, f"each tensor needs {2 + states} inputs")
    rows = []
    for index in range(count):
        x, gradient, *state = operands[index::count]
        gradient = build.add(build.mul(x, ctx.attribute("norm_coefficient")), gradient)
        rows.append(
            update(build.cast(rate, x.dtype), build.cast(step, x.dtype), x, gradient, *state)
        )
    return [value for column in zip(*rows) for value in column]


def _normalized(ctx: Context, direction: Node, squares: Node) -> Node:
    root = build.unary(UnaryFn.SQRT, squares)
    return build.div(direction, build.add(root, ctx.attribute("epsilon")))


@converter("Adagrad", domain=_DOMAIN)
def adagrad(ctx: Context) -> list[Node]:
    def update(rate: Node, step: Node, x: Node, gradient: Node, squares: Node) -> list[Node]:
        rate = build.div(rate, build.add(build.mul(step, ctx.attribute("decay_factor")), 1))
        squares = build.add(squares, build.mul(gradient, gradient))
        return [build.sub(x, build.mul(rate, _normalized(ctx, gradient, squares))), squares]

    return _updated(ctx, 1, update)


@converter("Adam", domain=_DOMAIN)
def adam(ctx: Context) -> list[Node]:
    alpha, beta = ctx.attribute("alpha"), ctx.attribute("beta")

    def update(
        rate: Node, step: Node, x: Node, gradient: Node, mean: Node, squares: Node
    ) -> list[Node]:
        mean = build.add(build.mul(mean, alpha), build.mul(gradient, 1 - alpha))
        squared = build.mul(gradient, gradient)
        squares = build.add(build.mul(squares, beta), build.mul(squared, 1 - beta))
        first, second = (build.sub(1, build.binary(BinaryFn.POW, b, step)) for b in (alpha, beta))
        correction = build.div(build.unary(UnaryFn.SQRT, second), first)
        rate = build.where(build.less(0, step), build.mul(rate, correction), rate)
        x = build.sub(x, build.mul(rate, _normalized(ctx, mean, squares)))
        return [build.mul(x, 1 - ctx.attribute("norm_coefficient_post")), mean, squares]

    return _updated(ctx, 2, update)


@converter("Momentum", domain=_DOMAIN)
def momentum(ctx: Context) -> list[Node]:
    alpha, mode = ctx.attribute("alpha"), one_of(ctx, "mode", "standard", "nesterov")

    def update(rate: Node, step: Node, x: Node, gradient: Node, velocity: Node) -> list[Node]:
        damped = build.mul(gradient, ctx.attribute("beta"))
        push = build.where(build.less(0, step), damped, gradient)
        direction = velocity = build.add(build.mul(velocity, alpha), push)
        if mode == "nesterov":
            direction = build.add(gradient, build.mul(velocity, alpha))
        return [build.sub(x, build.mul(rate, direction)), velocity]

    return _updated(ctx, 1, update)
