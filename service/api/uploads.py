"""Reads the body of `POST /optimize` straight into a job's folder of inputs."""

from __future__ import annotations

import errno
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

from fastapi import Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from satura.ir.errors import OptionError
from satura.service.api.bodies import receive_body, too_large
from satura.service.jobs import inputs as layout
from satura.service.jobs.inputs import Inputs
from satura.service.jobs.options import RequestOptions
from satura.service.problems import Kind
from satura.service.settings import Settings, variable

#: An exporter may write each weight to a file of its own.
MAX_PARTS = 10_000
MAX_OPTIONS_BYTES = 2**20
_MAX_NAME_BYTES = 512
_MAX_SHOWN_NAME_LENGTH = 255

Sink = Callable[[bytes], None]


async def receive_upload(
    request: Request, inputs: Inputs, settings: Settings, query_options: str | None
) -> RequestOptions:
    """Fills `inputs` with the model, its data, rules and samples, and returns the options."""
    media_type, parameters = parse_options_header(request.headers.get("content-type"))
    options: str | bytes | None = query_options
    if media_type == b"multipart/form-data":
        form = _Form(inputs, settings)
        try:
            parser = form.parser(parameters.get(b"boundary", b""))
            await receive_body(request, parser.write, settings, "max_upload_size")
        except FormParserError as error:
            raise Kind.BAD_REQUEST.error(f"the multipart body is malformed: {error}") from None
        if not form.complete:
            raise Kind.BAD_REQUEST.error("the multipart body ends before its closing boundary")
        if form.options and query_options:
            raise Kind.BAD_REQUEST.error("options are given both in the query and in the form")
        options = bytes(form.options or b"") or query_options
    else:
        disposition = parse_options_header(request.headers.get("content-disposition"))[1]
        inputs.model_file = _model_file(disposition.get(b"filename", b"").decode(errors="replace"))
        inputs.add(layout.MODEL)
        await receive_body(
            request, partial(inputs.append, layout.MODEL), settings, "max_upload_size"
        )
    if layout.MODEL not in inputs:
        raise Kind.BAD_REQUEST.error("the form has no field 'model': send it as -F model=@FILE")
    return _parse_options(options)


def _model_file(filename: str) -> str | None:
    """Only ever shown, and never used as a path."""
    name = filename.replace("\\", "/").rpartition("/")[2]
    return "".join(filter(str.isprintable, name))[:_MAX_SHOWN_NAME_LENGTH].strip() or None


def _parse_options(text: str | bytes | None) -> RequestOptions:
    try:
        values = json.loads(text) if text and text.strip() else {}
    except (ValueError, RecursionError) as error:
        raise OptionError(f"the options are not valid JSON: {error}") from None
    if not isinstance(values, dict):
        raise OptionError('the options must be a JSON object, such as {"math": "strict"}')
    if values.pop("rules", None):
        raise OptionError("options cannot name rule files: upload each in the form field 'rules'")
    if values.pop("sample_inputs", None):
        raise OptionError("upload each sample as a .npz file in the form field 'sample_inputs'")
    return RequestOptions.parse(values)


class _Form:
    """Sends each part of a multipart body to its place as it arrives."""

    def __init__(self, inputs: Inputs, settings: Settings) -> None:
        self.options: bytearray | None = None
        self.complete = False
        self._inputs = inputs
        self._settings = settings
        self._parts = 0
        self._rule_bytes = 0
        self._samples = 0
        self._sample_bytes = 0
        self._header_name = bytearray()
        self._header_value = bytearray()
        self._disposition: dict[bytes, bytes] = {}
        self._sink: Sink

    def parser(self, boundary: bytes) -> MultipartParser:
        if not boundary:
            raise FormParserError("its Content-Type names no boundary")
        return MultipartParser(
            boundary,
            {
                "on_part_begin": self._disposition.clear,
                "on_header_field": _sliced(self._header_name.extend),
                "on_header_value": _sliced(self._header_value.extend),
                "on_header_end": self._on_header_end,
                "on_headers_finished": self._on_headers_finished,
                "on_part_data": _sliced(lambda data: self._sink(data)),
                "on_end": self._on_end,
            },
        )

    def _on_header_end(self) -> None:
        if self._header_name.lower() == b"content-disposition":
            self._disposition.update(parse_options_header(bytes(self._header_value))[1])
        self._header_name.clear()
        self._header_value.clear()

    def _on_end(self) -> None:
        self.complete = True

    def _on_headers_finished(self) -> None:
        self._parts += 1
        if self._parts > MAX_PARTS:
            raise Kind.TOO_LARGE.error(f"the form has more than {MAX_PARTS:,} parts")
        field, filename = (
            self._disposition.get(key, b"").decode(errors="replace")
            for key in (b"name", b"filename")
        )
        match field:
            case "model":
                self._sink = self._open_model(filename)
            case "data":
                self._sink = self._open_data(filename)
            case "rules":
                self._sink = self._open_rules(filename)
            case "sample_inputs":
                self._sink = self._open_sample(filename)
            case "options":
                self._sink = self._open_options()
            case _:
                raise Kind.BAD_REQUEST.error(
                    f"the form has a field {field!r}, but only model, options, rules, data and "
                    "sample_inputs are known"
                )

    def _open_model(self, filename: str) -> Sink:
        if layout.MODEL in self._inputs:
            raise Kind.BAD_REQUEST.error("the form has two models; external weights go in 'data'")
        self._inputs.model_file = _model_file(filename)
        return self._open(layout.MODEL)

    def _open_data(self, filename: str) -> Sink:
        if not filename:
            return _refuse_nameless_data
        name = filename.replace("\\", "/")
        if name.startswith("/") or ".." in name.split("/"):
            raise Kind.BAD_REQUEST.error(
                f"the data file {filename!r} must be named by a path inside the model's folder"
            )
        return self._open(layout.MODEL.parent / name)

    def _open_rules(self, filename: str) -> Sink:
        stem = Path(filename.replace("\\", "/")).stem.lstrip(".") or "request"
        path = layout.REQUEST_RULES / f"{stem}.egg"
        if path in self._inputs:
            path = path.with_stem(f"{stem}-{self._parts}")

        # The file is made by its first bytes: a browser sends an empty part for a blank field.
        def write(data: bytes) -> None:
            if not data:
                return
            if not self._settings.allow_request_rules:
                raise Kind.FORBIDDEN.error(
                    f"rules in requests are turned off ({variable('allow_request_rules')})"
                )
            self._rule_bytes += len(data)
            if self._rule_bytes > self._settings.max_rules_size:
                raise too_large("the text of the rules", self._settings, "max_rules_size")
            if path not in self._inputs:
                self._open(path)
            self._inputs.append(path, data)

        return write

    def _open_sample(self, filename: str) -> Sink:
        """Its place among the samples counts for the job's id, and its name does not."""
        path = layout.SAMPLES / f"{self._samples:05}.npz"

        def start() -> None:
            if path not in self._inputs:
                self._open(path)
                self._samples += 1

        def write(data: bytes) -> None:
            self._sample_bytes += len(data)
            if self._sample_bytes > self._settings.max_samples_size:
                raise too_large("the upload of sample inputs", self._settings, "max_samples_size")
            if data:
                start()
                self._inputs.append(path, data)

        if filename:  # a blank field has no name and no bytes, while an empty file is an error
            start()
        return write

    def _open_options(self) -> Sink:
        if self.options is not None:
            raise Kind.BAD_REQUEST.error("the form has two fields 'options'")
        options = self.options = bytearray()

        def write(data: bytes) -> None:
            options.extend(data)
            if len(options) > MAX_OPTIONS_BYTES:
                raise Kind.TOO_LARGE.error(f"the options exceed {MAX_OPTIONS_BYTES:,} bytes")

        return write

    def _open(self, path: Path) -> Sink:
        unusable = Kind.BAD_REQUEST.error(f"{path.name[:80]!r} cannot be used as a file's name")
        if "\0" in str(path) or len(bytes(path)) > _MAX_NAME_BYTES or path == layout.MODEL.parent:
            raise unusable
        try:
            self._inputs.add(path)
        except (FileExistsError, NotADirectoryError):
            raise Kind.BAD_REQUEST.error(
                f"the name {path.name!r} is taken by another file of the upload; "
                f"the model itself is stored as {layout.MODEL.name!r}"
            ) from None
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                raise unusable from None
            raise
        return partial(self._inputs.append, path)


def _sliced(sink: Sink) -> Callable[[bytes, int, int], None]:
    return lambda data, start, end: sink(data[start:end])


def _refuse_nameless_data(data: bytes) -> None:
    if data:
        raise Kind.BAD_REQUEST.error(
            "each 'data' part needs the file name by which the model refers to it"
        )
