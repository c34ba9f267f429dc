"""The service's settings, read from `SATURA_*` environment variables."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ByteSize,
    DirectoryPath,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from satura.ir.errors import OptionError
from satura.service.container import Container

PREFIX = "SATURA_"
MIB = 2**20
GIB = 2**30

Size = Annotated[ByteSize, Field(gt=0)]
Port = Annotated[int, Field(ge=0, le=65535)]


def _default_store() -> str:
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return str(Path(cache, "satura", "store"))


def _split_keys(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if keys := value.replace(",", " ").split():
        return keys
    raise ValueError("it is set but holds no key")


class Settings(BaseSettings):
    """docs/deployment.md describes each field."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: Port = 8000
    api_keys: Annotated[tuple[SecretStr, ...], NoDecode, BeforeValidator(_split_keys)] = ()

    store_url: str = Field(default_factory=_default_store)
    store_max_size: Size = ByteSize(20 * GIB)
    store_max_days: PositiveFloat = 7
    sweep_seconds: PositiveFloat = 30

    rules_dir: DirectoryPath | None = None
    allow_request_rules: bool = True
    host_target: str = "host"

    workers: PositiveInt = 2
    max_queue: PositiveInt = 64
    max_attempts: PositiveInt = 3
    drain_seconds: Annotated[float, Field(ge=0)] = 25

    job_seconds: PositiveFloat = 900
    job_memory: Size = ByteSize(16 * GIB)
    max_upload_size: Size = ByteSize(8 * GIB)
    max_rules_size: Size = ByteSize(MIB)
    max_samples_size: Size = ByteSize(GIB)
    max_nodes: PositiveInt = 200_000
    max_subgraph_depth: PositiveInt = 16
    max_folded_size: Size = ByteSize(4 * GIB)
    upload_idle_seconds: PositiveFloat = 60

    max_sessions: PositiveInt = 2
    session_idle_seconds: PositiveFloat = 300
    infer_seconds: PositiveFloat = 120
    max_infer_size: Size = ByteSize(256 * MIB)

    broker_url: SecretStr | None = None
    lease_seconds: Annotated[float, Field(ge=1)] = 20
    worker_metrics_port: Port | None = None

    log_format: Literal["auto", "json", "text"] = "auto"
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)
    ] = "info"

    @field_validator("port", "worker_metrics_port", mode="before")
    @classmethod
    def _unless_a_link(cls, value: Any, info: ValidationInfo) -> Any:
        """For a Service called NAME, Kubernetes sets NAME_PORT to its address in every pod."""
        is_link = isinstance(value, str) and re.match("(tcp|udp|sctp)://", value)
        return cls.model_fields[str(info.field_name)].default if is_link else value

    def within(self, container: Container) -> Self:
        """Lowers the number of jobs and their memory to fit, as far as they have not been set."""
        given = self.model_fields_set
        memory = self.job_memory if "job_memory" in given else None
        workers = self.workers if "workers" in given else container.workers(self.workers, memory)
        memory = memory or ByteSize(container.job_bytes(self.job_memory, workers))
        return self.model_copy(update={"workers": workers, "job_memory": memory})

    @property
    def model_limits(self) -> dict[str, int]:
        """The fields of `onnx_io.Limits`, which only children import."""
        return {
            "nodes": self.max_nodes,
            "depth": self.max_subgraph_depth,
            "folded_bytes": self.max_folded_size,
        }

    @classmethod
    def read(cls, **overrides: Any) -> Self:
        """The environment's settings, under those of `overrides` that are not None."""
        try:
            settings = cls(**{k: v for k, v in overrides.items() if v is not None})
        except ValidationError as error:
            faults = (f"{variable(str(e['loc'][0]))}: {e['msg']}" for e in error.errors())
            raise OptionError(f"invalid setting {'; '.join(faults)}") from None
        if settings.broker_url and "store_url" not in settings.model_fields_set:
            raise OptionError(
                "with SATURA_BROKER_URL, also set SATURA_STORE_URL to a folder or a bucket "
                "that the service and all workers share"
            )
        return settings.within(Container.detect())


def variable(field: str) -> str:
    """The environment variable behind a field of `Settings`."""
    return PREFIX + field.upper()
