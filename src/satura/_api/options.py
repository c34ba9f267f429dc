"""The options of a job, validated."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_core import PydanticCustomError

from satura.ir.errors import OptionError
from satura.ir.profile import resolve_profile


def _one_or_many(value: Any) -> Any:
    return (value,) if isinstance(value, str | os.PathLike) else value or ()


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


Extent = Annotated[int, Field(ge=0, lt=2**63)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class RemoteOptions(BaseModel):
    """The options that name no path, and so are safe to accept over HTTP."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    shapes: dict[str, tuple[Extent, ...]] | None = None
    """Fixes the dynamic dimensions of the named inputs."""
    target: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]*$")] = "host"
    """`host` or the name of a preset."""
    math: Literal["strict", "relaxed", "fast", "approximate"] = "relaxed"
    """How far rules may change floating-point results."""
    profile: Literal["onnxruntime"] | dict[str, Any] | None = None
    """What the portable model may hold: a preset, or the content of a profile file."""
    precision: Literal["f32", "bf16"] = "f32"
    """The type in which native code may multiply float32 matrices."""
    quantize: Literal["int8", "int4"] | None = None
    """Quantizes a float model first. int8 is static with sample inputs, and otherwise dynamic."""
    max_quantization_loss: Positive | None = None
    """The largest relative error that quantizing may cause; the worst layers then stay float."""
    disable: Annotated[tuple[str, ...], BeforeValidator(_one_or_many)] = ()
    """Names of rules or rule sets to leave out."""
    fallback: bool = True
    """Whether an operator with no native code runs in ONNX Runtime, or is an error."""
    native: bool = True
    """Whether to make native code as well as the portable model."""
    verify: bool = True
    """Whether to compare the results with the original model."""
    measure: bool = True
    """Whether to time the original in ONNX Runtime, the portable model and the native code."""
    tolerance: Positive | None = None
    """The largest error that verification accepts; by default it follows the model's types."""
    sample_shapes: dict[str, tuple[Extent, ...]] | None = None
    """Typical shapes, to tune for and to verify with. Unlike `shapes`, they stay dynamic."""
    external_data: bool = False
    """Whether to save the weights in `model.onnx.data` even under 2 GB."""
    max_iterations: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """The most iterations of each phase of saturation."""
    max_enodes: Annotated[int, Field(ge=1, le=10**9)] | None = None
    """The most terms that each phase of saturation may add."""
    max_seconds: Annotated[Positive, Field(le=86_400)] | None = None
    """The backstop on the clock, for saturation and for extraction each."""

    @field_validator("max_quantization_loss")
    @classmethod
    def _needs_quantize(cls, limit: float | None, info: ValidationInfo) -> float | None:
        if limit is not None and info.data.get("quantize", "invalid") is None:
            raise PydanticCustomError("needs_quantize", "it has a meaning only with quantize")
        return limit

    @field_validator("profile")
    @classmethod
    def _is_profile(cls, profile: Any) -> Any:
        try:
            resolve_profile(profile if isinstance(profile, dict) else None)
        except OptionError as error:
            raise PydanticCustomError(
                "profile", "{why}", {"why": str(error).removeprefix("profile: ")}
            ) from None
        return profile

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """The validated options; OptionError names each one that is wrong."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise OptionError(f"invalid option {'; '.join(problems)}") from None


class Options(RemoteOptions):
    """All options, with those that only a local caller may give."""

    target: Annotated[str, BeforeValidator(_path_as_text)] = "host"
    """`host`, the name of a preset, or a target file."""
    measure: bool = False
    """Whether to time the original in ONNX Runtime, the portable model and the native code."""
    profile: Annotated[str | dict[str, Any] | None, BeforeValidator(_path_as_text)] = None  # type: ignore[assignment]
    """What the portable model may hold: a preset, a profile file, or the content of one."""
    rules: Annotated[tuple[Path, ...], BeforeValidator(_one_or_many)] = ()
    """Extra `.egg` files, or folders of them."""
    tune: bool = False
    """Whether to time the best few schedules of each kernel, and keep the winners in a cache."""
