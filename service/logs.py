"""Log lines with fields: JSON for collectors, plain text for a terminal.

Fields are given with logging's own `extra=`. A line about a job has its id in the field `job`.
"""

from __future__ import annotations

import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any

from satura.service.settings import Settings

#: The attributes of a record that are not fields. uvicorn adds `color_message`.
_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if name not in _BUILT_IN}


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_fields(record),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        # Values are quoted, so that a name from an upload cannot forge a line.
        fields = (f"{name}={json.dumps(v, default=str)}" for name, v in _fields(record).items())
        time = self.formatTime(record, "%H:%M:%S")
        return " ".join([time, f"{record.levelname:7}", record.message, *fields])


def configure_logging(settings: Settings) -> None:
    as_text = (
        sys.stderr.isatty() if settings.log_format == "auto" else settings.log_format == "text"
    )
    handler = logging.StreamHandler()
    handler.setFormatter(_TextFormatter() if as_text else _JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("satura").setLevel(settings.log_level.upper())
    logging.captureWarnings(True)
