"""The Open Inference (KServe v2) routes. A model's name is the id of a job that has succeeded."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

import anyio
from fastapi import APIRouter, Header, Request, Response
from fastapi.concurrency import run_in_threadpool

import satura
from satura._report.schema import Value
from satura.service.api import openapi
from satura.service.api.bodies import receive_body, stream_file
from satura.service.api.context import ServiceDep, scratch_folder
from satura.service.api.downloads import BINARY
from satura.service.api.errors import documented
from satura.service.api.views import read_report
from satura.service.inference_schema import (
    DATATYPES,
    InferResponse,
    ModelMetadata,
    ServerMetadata,
    TensorMetadata,
)
from satura.service.problems import Kind
from satura.service.store.records import Job

router = APIRouter(tags=["Inference"])
_model = APIRouter(responses=documented(Kind.NOT_FOUND, Kind.NO_RESULT, Kind.DAMAGED))

_DATATYPE_OF = {f"tensor({spelling.onnx})": name for name, spelling in DATATYPES.items()}
_HEADER_LENGTH = "Inference-Header-Content-Length"


@router.get("/v2", summary="Server metadata")
async def server_metadata() -> ServerMetadata:
    return ServerMetadata(
        name="satura", version=satura.__version__, extensions=["binary_tensor_data"]
    )


@_model.get("", summary="A model's inputs and outputs")
def model_metadata(id: str, service: ServiceDep) -> ModelMetadata:
    report = read_report(service.store, service.store.require_result(id))
    return ModelMetadata(
        name=id,
        versions=["1"],
        platform="satura",
        inputs=[_tensor_metadata(value) for value in report.inputs],
        outputs=[_tensor_metadata(value) for value in report.outputs],
    )


def _tensor_metadata(value: Value) -> TensorMetadata:
    """A type that the protocol lacks keeps ONNX's name, and an unknown rank is one dimension."""
    shape = [None] if value.shape is None else value.shape
    return TensorMetadata(
        name=value.name,
        datatype=_DATATYPE_OF.get(value.type, value.type),
        shape=[size if isinstance(size, int) else -1 for size in shape],
    )


@_model.get("/ready", summary="Can the model be called?")
def model_ready(id: str, service: ServiceDep) -> dict[str, str | bool]:
    return {"name": service.store.require_result(id).id, "ready": True}


@_model.post(
    "/infer",
    summary="Run a model",
    response_model=InferResponse,
    responses={
        200: {"description": "JSON, and then any binary tensors.", "content": {BINARY: {}}},
        **documented(
            Kind.BAD_REQUEST,
            Kind.INVALID_INPUT,
            Kind.FORBIDDEN,
            Kind.UPLOAD_STALLED,
            Kind.NO_RESULT,
            Kind.CANNOT_RUN,
            Kind.TOO_LARGE,
            Kind.UNSUPPORTED,
            Kind.LIMIT,
            Kind.CRASHED,
            Kind.STORE_FULL,
        ),
    },
    openapi_extra=openapi.INFER,
)
async def infer(
    id: str,
    request: Request,
    service: ServiceDep,
    header_length: Annotated[
        int | None,
        Header(alias=_HEADER_LENGTH, ge=0, description="Where binary tensors start in the body."),
    ] = None,
    content_encoding: Annotated[Literal["identity", "gzip", "deflate"], Header()] = "identity",
) -> Response:
    settings = service.settings

    def run(job: Job, folder: Path) -> Response:
        arguments = {
            "model_name": job.id,
            "folder": str(folder),
            "header_length": header_length,
            "compressed": content_encoding != "identity",
            "max_bytes": settings.max_infer_size,
        }
        with service.sessions.use(job) as child:
            json_length = child.call("infer", arguments, settings.infer_seconds)
        path = folder / "response"
        headers = {_HEADER_LENGTH: str(json_length)} if json_length else {}
        media_type = BINARY if json_length else "application/json"
        return stream_file(path.open("rb"), path.stat().st_size, media_type, headers)

    job = await run_in_threadpool(service.store.require_result, id)
    with service.working():
        async with scratch_folder(service) as folder:
            with (folder / "request").open("wb") as file:
                await receive_body(request, file.write, settings, "max_infer_size")
            limiter = request.app.state.inference_threads
            return await anyio.to_thread.run_sync(run, job, folder, limiter=limiter)


router.include_router(_model, prefix="/v2/models/{id}")
router.include_router(_model, prefix="/v2/models/{id}/versions/1", include_in_schema=False)
