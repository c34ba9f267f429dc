"""The `onnx.backend` interface, through which ONNX's own test suite and other tools run models.

Pass this module, or its `Backend` class, wherever a backend is expected.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, helper
from onnx.backend import base

import satura
from satura.onnx_io import import_graph, load_model

__all__ = [
    "Backend",
    "PreparedModel",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class PreparedModel(base.BackendRep):
    """A compiled model. `result` has its report and its portable form."""

    def __init__(self, result: satura.Result, threads: int | None = None) -> None:
        self.result = result
        self._session = result.session(threads=threads)
        self._inputs = [value.name for value in self._session.get_inputs()]
        names = [value.name for value in self._session.get_outputs()]
        self._outputs = base.namedtupledict("Outputs", names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, which can be indexed by position or by name.

        `inputs` is a mapping by name, a list in the model's order, or the only input itself.
        """
        return self._outputs(*self._session.run(None, _by_name(inputs, self._inputs)))


class Backend(base.Backend):
    """Keywords go to `satura.optimize`, apart from `threads`, which goes to the session."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether `prepare` can read the model. Nothing is compiled."""
        try:
            import_graph(load_model(model))
        except satura.Error:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise satura.OptionError(f"device {device!r} is not supported: use 'CPU'")
        # ONNX's test runner passes each case's tolerances along with the backend's own keywords.
        options = {key: kwargs[key] for key in kwargs.keys() - {"threads", "rtol", "atol"}}
        return PreparedModel(satura.optimize(model, **options), kwargs.get("threads"))

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, in the opset `opset_version` of its domain or else in the newest."""
        feeds = _by_name(inputs, [name for name in node.input if name])
        feeds = {name: np.asarray(value) for name, value in feeds.items()}
        results = [name for name in node.output if name]
        outputs = [onnx.ValueInfoProto(name=name) for name in results]
        if outputs_info:
            outputs = [_declared(name, *info) for name, info in zip(results, outputs_info)]
        declared = [_declared(name, x.dtype, x.shape) for name, x in feeds.items()]
        versions = {"": onnx.defs.onnx_opset_version()}
        versions[node.domain] = kwargs.pop("opset_version", None) or _newest_opset(node.domain)
        model = helper.make_model(
            helper.make_graph([node], node.op_type, declared, outputs),
            opset_imports=[helper.make_opsetid(*pair) for pair in versions.items()],
        )
        return cls.run_model(model, feeds, device, **kwargs)


def _by_name(inputs: Any, names: Sequence[str]) -> dict[str, Any]:
    if isinstance(inputs, Mapping):
        return dict(inputs)
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise satura.InputError(f"expected {len(names)} inputs {list(names)}, got {len(values)}")
    return dict(zip(names, values))


def _declared(name: str, dtype: np.dtype[Any], shape: Sequence[int]) -> onnx.ValueInfoProto:
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, code, shape)


def _newest_opset(domain: str) -> int:
    if domain in ("", "ai.onnx"):
        return onnx.defs.onnx_opset_version()
    return max(
        (s.since_version for s in onnx.defs.get_all_schemas() if s.domain == domain), default=1
    )


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
