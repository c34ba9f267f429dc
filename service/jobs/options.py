"""The options of a request."""

from __future__ import annotations

from typing import Any, Literal

from satura._api.options import RemoteOptions
from satura.ir.target import Target
from satura.ir.target.files import target_from_json
from satura.ir.target.presets import PRESETS

TargetName = Literal[("host", *PRESETS)]  # type: ignore[valid-type]


class RequestOptions(RemoteOptions):
    """The keywords of `satura.optimize`. None of them can name a path on the server."""

    target: TargetName | dict[str, Any] = "host"  # type: ignore[assignment]
    """`host`, a preset, or the content of a target file from `satura calibrate`."""

    def resolve_target(self, host: Target) -> Target:
        if isinstance(self.target, dict):
            return target_from_json(self.target)
        return host if self.target == "host" else PRESETS[self.target]
