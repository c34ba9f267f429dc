"""Has a service do a job, for `satura optimize --server`."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from satura._api import folder as layout
from satura._api.archive import unpack
from satura._api.options import Options
from satura._cli.backends.upload import Upload
from satura.ir.errors import Error, OptionError
from satura.ir.interface import Feeds

_POLL_SECONDS = 0.25
#: A job outlives a restart of the service, so a client waits one out.
_OUTAGE_SECONDS = 120
_TEMPORARY = (502, 503, 504)
#: The service answers an upload once it has read the whole model.
_TIMEOUT = httpx.Timeout(600, connect=10)
_WITHDRAWAL_SECONDS = 5
_KEY_ADVICE = "give a valid key in SATURA_API_KEY, or with --api-key"


class ServiceError(Error):
    """The service cannot be reached, or has refused or failed a job."""


def optimize_remotely(
    url: str,
    key: str | None,
    model: Path,
    options: Options,
    samples: Sequence[Feeds],
    output: Path,
    progress: Callable[[str], None],
) -> tuple[dict[str, Any], list[str]]:
    """Saves the result in `output`, and gives its report and its files' names."""
    upload = Upload(model, options, samples, progress)
    with _connected(url, key) as http:
        try:
            _check_service(http)
            headers = {"Prefer": "respond-async"}
            job = _json(http.post("optimize", files=upload.parts, headers=headers))
            report = _follow(http, job, progress)
        except ServiceError as error:
            raise ServiceError(upload.in_own_words(str(error))) from None
        names = layout.replace_contents(output, partial(_download, http, job["id"], progress))
    return report, names


@contextmanager
def _connected(url: str, key: str | None) -> Iterator[httpx.Client]:
    """Requests are relative to `url`, since a proxy may change the host that the service sees."""
    key = (key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise OptionError("the API key has a character that a header cannot hold")
    try:
        address = httpx.URL(url if "://" in url else f"http://{url}")
    except httpx.InvalidURL as error:
        raise OptionError(f"--server {url!r} is not a URL: {error}") from None
    if address.scheme not in ("http", "https") or not address.host:
        raise OptionError(f"--server takes a URL such as http://localhost:8000, not {url!r}")
    address = address.copy_with(query=None, fragment=None)  # as in a link to a job on the page
    headers = {"X-API-Key": key} if key else {}
    try:
        with httpx.Client(base_url=address, headers=headers, timeout=_TIMEOUT) as http:
            yield http
    except httpx.RequestError as error:
        cause = str(error) or type(error).__name__
        raise ServiceError(f"no answer from {_shown(address)}: {cause}") from None


def _check_service(http: httpx.Client) -> None:
    """A wrong address or key is found before a model is sent there."""
    response = http.get("v2")
    if response.status_code == httpx.codes.NOT_FOUND or _json(response).get("name") != "satura":
        raise ServiceError(f"{_shown(http.base_url)} is not the address of a satura service")


def _follow(
    http: httpx.Client, job: dict[str, Any], progress: Callable[[str], None]
) -> dict[str, Any]:
    """The job's report. Ctrl-C withdraws this request, and others' for the same job stand."""
    path, token = f"jobs/{job['id']}", job["interest"].rpartition("/")[2]
    try:
        while job["state"] in ("queued", "running"):
            progress(job["progress"]["stage"] or job["state"])
            time.sleep(_POLL_SECONDS)
            job = _poll(http, path, progress)
    except KeyboardInterrupt:
        with suppress(httpx.RequestError):
            http.delete(f"{path}/interests/{token}", timeout=_WITHDRAWAL_SECONDS)
        raise
    if job["error"]:
        raise ServiceError(job["error"]["detail"])
    return dict(job["report"])


def _poll(http: httpx.Client, path: str, progress: Callable[[str], None]) -> dict[str, Any]:
    deadline = time.monotonic() + _OUTAGE_SECONDS
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            response = http.get(path, timeout=_OUTAGE_SECONDS)
            if response.status_code == httpx.codes.NOT_FOUND:
                raise ServiceError("the job was deleted on the service before it had finished")
            if response.status_code not in _TEMPORARY:
                return _json(response)
        progress("reconnect")
        time.sleep(4 * _POLL_SECONDS)
    raise ServiceError(
        f"the service has not answered for {_OUTAGE_SECONDS} seconds; it keeps the job, so run "
        "this command again when it is back"
    )


def _download(
    http: httpx.Client, job_id: str, progress: Callable[[str], None], folder: Path
) -> list[str]:
    archive = folder / ".archive.zip"
    with http.stream("GET", f"jobs/{job_id}/archive") as response, archive.open("wb") as file:
        _check(response)
        total = int(response.headers.get("Content-Length", 0))
        for chunk in response.iter_bytes():
            file.write(chunk)
            progress(f"download {file.tell() / total:.0%}" if total else "download")
    return unpack(archive, folder)


def _json(response: httpx.Response) -> dict[str, Any]:
    _check(response)
    with suppress(ValueError):
        if isinstance(data := response.json(), dict):
            return data
    raise ServiceError(f"{_shown(response.url)} did not answer as a satura service does")


def _check(response: httpx.Response) -> None:
    if response.is_success:
        return
    if response.status_code == httpx.codes.UNAUTHORIZED:
        raise ServiceError(f"the service refused the request: {_KEY_ADVICE}")
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        if (problem := json.loads(response.read()))["type"].startswith("urn:satura:"):
            raise ServiceError(problem["detail"])
    location = response.headers.get("Location")
    moved = f", and points to {location}" if location else ""
    raise ServiceError(
        f"{_shown(response.url)} answered {response.status_code} {response.reason_phrase}{moved}"
    )


def _shown(url: httpx.URL) -> httpx.URL:
    return url.copy_with(userinfo=b"")
