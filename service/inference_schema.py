"""The JSON messages of the Open Inference (KServe v2) protocol."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, TypeAlias

from pydantic import BaseModel, NonNegativeInt


class Spelling(NamedTuple):
    onnx: str
    numpy: str


DATATYPES = {
    "BOOL": Spelling("bool", "bool"),
    **{f"INT{bits}": Spelling(f"int{bits}", f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": Spelling(f"uint{bits}", f"uint{bits}") for bits in (8, 16, 32, 64)},
    "FP16": Spelling("float16", "float16"),
    "BF16": Spelling("bfloat16", "bfloat16"),
    "FP32": Spelling("float", "float32"),
    "FP64": Spelling("double", "float64"),
    "BYTES": Spelling("string", "object"),
}

Datatype: TypeAlias = Literal[tuple(DATATYPES)]  # type: ignore[valid-type]


class TensorParameters(BaseModel):
    binary_data_size: NonNegativeInt | None = None


class OutputParameters(BaseModel):
    binary_data: bool | None = None
    #: Triton's extension for top-k labels is refused, rather than answered with raw scores.
    classification: Literal[0] = 0


class RequestParameters(BaseModel):
    binary_data_output: bool = False


class RequestInput(BaseModel):
    name: str
    shape: list[NonNegativeInt]
    datatype: Datatype
    data: list[Any] | None = None
    parameters: TensorParameters = TensorParameters()


class RequestOutput(BaseModel):
    name: str
    parameters: OutputParameters = OutputParameters()


class InferRequest(BaseModel):
    id: str | None = None
    inputs: list[RequestInput]
    outputs: list[RequestOutput] = []
    parameters: RequestParameters = RequestParameters()


class TensorMetadata(BaseModel):
    name: str
    datatype: str
    shape: list[int]


class ResponseOutput(TensorMetadata):
    data: list[Any] | None = None
    parameters: TensorParameters | None = None


class InferResponse(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    outputs: list[ResponseOutput]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]
