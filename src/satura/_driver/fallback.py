"""Keeps the list of a model's nodes that are left to ONNX Runtime, and asks it if it runs them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from satura.ir.errors import UnsupportedError
from satura.onnx_io import Model
from satura.onnx_io.foreign import lone_model
from satura.onnx_io.obstacles import Obstacle
from satura.runtime.onnx_runtime import OnnxRuntime, OnnxRuntimeError, known_operators


class FallbackNodes:
    """It grows as code is compiled, also on first use."""

    def __init__(self, is_allowed: bool) -> None:
        self._is_allowed = is_allowed
        self._found: dict[tuple[int, str, str], Obstacle] = {}
        #: Is told of each node that is added from now on.
        self.listener: Callable[[Obstacle], None] | None = None

    @property
    def nodes(self) -> tuple[Obstacle, ...]:
        return tuple(sorted(self._found.values(), key=lambda x: x.position))

    def add(self, obstacles: Iterable[Obstacle], model: Model) -> None:
        """Raises UnsupportedError if fallback is not allowed."""
        new = {x.key: x for x in obstacles if x.key not in self._found}
        if new and not self._is_allowed:
            first, *others = new.values()
            raise _refusal(_checked(first, model), len(others))
        for key, obstacle in new.items():
            self._found[key] = _checked(obstacle, model)
            if self.listener:
                self.listener(self._found[key])

    def most_telling(self, added: Sequence[Obstacle]) -> Obstacle:
        """The one of them to name in an error: the first that cannot run, or else the first."""
        return next((x for x in added if not self._found[x.key].runs), added[0])


def _checked(obstacle: Obstacle, model: Model) -> Obstacle:
    """It is kept for long, so it lets go of its graph."""
    if (refusal := _why_not_loaded(obstacle, model)) is None:
        return replace(obstacle, node=None)
    reason = f"{obstacle.reason}, and ONNX Runtime cannot run it ({refusal})"
    return replace(obstacle, reason=reason, node=None, runs=False)


def _why_not_loaded(obstacle: Obstacle, model: Model) -> str | None:
    """Without the types of its operands, only the operator's name can be looked up."""
    if obstacle.node is None or (alone := lone_model(obstacle.node, model)) is None:
        is_local = any(x.name == obstacle.op_type for x in model.proto.functions)
        is_known = is_local or (obstacle.domain, obstacle.op_type) in known_operators()
        return None if is_known else "it has no such operator"
    try:
        OnnxRuntime(alone, optimize=False, threads=1)
    except OnnxRuntimeError as error:
        return str(error)
    return None


def _refusal(first: Obstacle, others: int) -> UnsupportedError:
    is_custom = not first.runs and "is not a known operator" in first.reason
    return UnsupportedError(
        f"node {first.name!r} ({first.op_type}) has no native code: {first.reason}"
        + (f" ({others} more nodes have none)" if others else "")
        + ("; allow fallback to run it in ONNX Runtime" if first.runs else "")
        + ("; a rule file can define it, with (operator ...)" if is_custom else "")
    )
