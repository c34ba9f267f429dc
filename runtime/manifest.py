"""Compiled code as JSON, apart from its image."""

from __future__ import annotations

from typing import Any

from satura.ir import dims
from satura.ir.calls import Work
from satura.ir.dtypes import DType
from satura.ir.native import FORMAT_VERSION, CallSite, Image, NativeCode, Requirement
from satura.ir.target.files import target_from_json, target_to_json
from satura.ir.types import TensorType


def code_to_json(code: NativeCode) -> dict[str, Any]:
    def tensor(type: TensorType) -> dict[str, Any]:
        shape = [
            dim if isinstance(dim, int) else dims.symbol_name(dim) or str(dim) for dim in type.shape
        ]
        return {"dtype": type.dtype.value, "shape": shape}

    # Layers repeat, and reading a formula for each would be much of the time to load.
    formulas = list(dict.fromkeys(x for call in code.calls for x in call.work.formulas or ()))

    def work(work: Work) -> list[Any]:
        numbers = map(formulas.index, work.formulas or ())
        return [float(work.microseconds), int(work.flops), int(work.bytes), *numbers]

    return {
        "version": FORMAT_VERSION,
        "target": target_to_json(code.target),
        "inputs": [{"name": name, **tensor(type)} for name, type in code.inputs],
        "outputs": [{"name": name, **tensor(type)} for name, type in code.outputs],
        "arena_bytes": int(code.arena_bytes),
        "scratch_bytes": int(code.scratch_bytes),
        "weights": [tensor(type) for type in code.weights],
        "symbols": dict(code.image.symbols),
        "imports": dict(code.image.imports),
        "calls": [{**vars(call), "work": work(call.work)} for call in code.calls],
        "formulas": list(map(dims.to_json, formulas)),
        "requirements": [vars(requirement) for requirement in code.requirements],
        "arenas": code.arenas,
        "lent_outputs": list(code.lent_outputs),
    }


def code_from_json(manifest: dict[str, Any], image: bytes) -> NativeCode:
    def tensor(entry: dict[str, Any]) -> TensorType:
        """An expression becomes a symbol of that name: only the code needs to compute it."""
        shape = tuple(dims.symbol(dim) if isinstance(dim, str) else dim for dim in entry["shape"])
        return TensorType(DType(entry["dtype"]), shape)

    formulas = list(map(dims.from_json, manifest.get("formulas", ())))

    def work(microseconds: float, flops: int, bytes: int, *numbers: int) -> Work:
        pair = (formulas[numbers[0]], formulas[numbers[1]]) if numbers else None
        return Work(microseconds, flops, bytes, pair)

    return NativeCode(
        target=target_from_json(manifest["target"]),
        image=Image(image, manifest["symbols"], manifest["imports"]),
        inputs=tuple((entry["name"], tensor(entry)) for entry in manifest["inputs"]),
        outputs=tuple((entry["name"], tensor(entry)) for entry in manifest["outputs"]),
        weights=tuple(map(tensor, manifest["weights"])),
        arena_bytes=manifest["arena_bytes"],
        scratch_bytes=manifest["scratch_bytes"],
        calls=tuple(
            CallSite(call["kernel"], tuple(call["origins"]), work(*call["work"]))
            for call in manifest["calls"]
        ),
        requirements=tuple(
            Requirement(x["message"], tuple(x["inputs"])) for x in manifest.get("requirements", ())
        ),
        arenas=manifest.get("arenas", 1),
        lent_outputs=tuple(manifest.get("lent_outputs", ())),
    )
