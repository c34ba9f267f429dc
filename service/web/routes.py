"""`/`, which optimizes a model and shows the result, and `/docs`, which shows the API.

Their links are relative, so they also work under a prefix behind a proxy.
"""

from __future__ import annotations

from importlib import resources

from fastapi import APIRouter, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse

from satura._report.page import document
from satura.ir.target.presets import PRESETS
from satura.service.api.context import ServiceDep
from satura.service.problems import Kind

router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)

_SWAGGER_FILES = ("swagger-ui-bundle.js", "swagger-ui.css", "favicon.png")
#: In another site's frame, a click on these pages could be made to mean something else.
_NO_FRAMING = {"Content-Security-Policy": "frame-ancestors 'self'"}


@router.get("/")
def home(service: ServiceDep) -> Response:
    application = resources.files(__package__) / "app"
    data = {
        "targets": list(PRESETS),
        "allowsRules": service.settings.allow_request_rules,
        "uploadLimit": service.settings.max_upload_size,
    }
    body = (application / "body.html").read_text("utf-8")
    page = document("satura", body, "app/main.js", data, application)
    return HTMLResponse(page, headers=_NO_FRAMING)


@router.get("/docs")
def api_documentation() -> Response:
    script, styles, icon = (f"docs/{name}" for name in _SWAGGER_FILES)
    page = get_swagger_ui_html(
        openapi_url="openapi.json",
        title="satura HTTP API",
        swagger_js_url=script,
        swagger_css_url=styles,
        swagger_favicon_url=icon,
        swagger_ui_parameters={"validatorUrl": None},
    )
    page.headers.update(_NO_FRAMING)
    return page


@router.get("/docs/{name}")
def swagger_file(name: str) -> Response:
    if name not in _SWAGGER_FILES:
        raise Kind.NOT_FOUND.error(f"/docs has no file {name!r}")
    return FileResponse(str(resources.files("fastapi_offline") / "static" / name))
