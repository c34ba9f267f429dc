"""The parts of the OpenAPI document that FastAPI cannot see, since routes stream their bodies."""

from __future__ import annotations

from typing import Any

from fastapi import FastAPI
from pydantic.json_schema import models_json_schema

from satura.service.api.downloads import BINARY, MEDIA_TYPES, ZIP
from satura.service.api.errors import documented
from satura.service.api.gate import PROBES
from satura.service.inference_schema import InferRequest
from satura.service.jobs.options import RequestOptions
from satura.service.problems import Kind, Problem

_REFERENCE = "#/components/schemas/{model}"
_FILE = {"type": "string", "format": "binary"}
_FORM = {
    "type": "object",
    "required": ["model"],
    "additionalProperties": False,
    "properties": {
        "model": _FILE | {"description": "The ONNX model."},
        "options": {"$ref": _REFERENCE.format(model=RequestOptions.__name__)},
        "rules": {"type": "array", "items": _FILE, "description": "Extra `.egg` rule files."},
        "sample_inputs": {
            "type": "array",
            "items": _FILE,
            "description": "To verify and calibrate with: `.npz` files of arrays by input name.",
        },
        "data": {
            "type": "array",
            "items": _FILE,
            "description": "External weights, under the file names by which the model knows them.",
        },
    },
}

ANY_FILE: dict[str, Any] = {
    "content": {media_type: {} for media_type in (BINARY, *MEDIA_TYPES.values())}
}
ARTIFACT = {"content": {k: v for k, v in ANY_FILE["content"].items() if k != "application/json"}}
ARCHIVE: dict[str, Any] = {"content": {ZIP: {}}}
UPLOAD = {
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {
                "schema": _FORM,
                "encoding": {"options": {"contentType": "application/json"}},
            },
            BINARY: {"schema": _FILE | {"description": "The ONNX model alone."}},
        },
    }
}
INFER = {
    "requestBody": {
        "required": True,
        "content": {
            "application/json": {
                "schema": {"$ref": _REFERENCE.format(model=InferRequest.__name__)}
            },
            BINARY: {"schema": _FILE | {"description": "The JSON, and then binary tensors."}},
        },
    }
}

_SECURITY_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "header": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
    "basic": {"type": "http", "scheme": "basic", "description": "The key is the password."},
}


def complete_document(app: FastAPI, needs_key: bool) -> None:
    """Call this once the app has all its routes."""
    document = app.openapi()
    schemas = document["components"]["schemas"]
    _, extra = models_json_schema(
        [(model, "validation") for model in (RequestOptions, InferRequest, Problem)],
        ref_template=_REFERENCE,
    )
    schemas.update(extra["$defs"])
    for name in ("HTTPValidationError", "ValidationError"):
        schemas.pop(name, None)
    if needs_key:
        document["components"]["securitySchemes"] = _SECURITY_SCHEMES

    for path, operations in document["paths"].items():
        for operation in operations.values():
            _complete_operation(operation, guarded=needs_key and path not in PROBES)
    app.openapi = lambda: document  # type: ignore[method-assign]


def _complete_operation(operation: dict[str, Any], guarded: bool) -> None:
    responses = operation["responses"]
    if "application/json" in responses.get("422", {}).get("content", {}):
        del responses["422"]  # FastAPI's guess: a bad parameter is answered with a 400 problem
    anywhere = [Kind.INTERNAL, Kind.UNAVAILABLE]
    if guarded:
        anywhere.append(Kind.UNAUTHORIZED)
        operation["security"] = [{scheme: []} for scheme in _SECURITY_SCHEMES]
    for status, response in documented(*anywhere).items():
        responses.setdefault(str(status), response)
