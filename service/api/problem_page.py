"""A problem as a page, for a person whose browser asked for one."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape

from fastapi import Request
from fastapi.responses import HTMLResponse

from satura.service.problems import Kind, Problem

_KEY_ADVICE = "Reload this page, and give a valid key as the password. Any user name will do."
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{title} · satura</title>
<main style="max-width: 36em; margin: 15vh auto; padding: 0 1em; font: 16px/1.5 system-ui">
<h1>{title}</h1>
<p style="overflow-wrap: anywhere">{detail}</p>
</main>
</html>
"""


def is_navigation(request: Request) -> bool:
    """Some HTTP libraries accept HTML by default, but only browsers send the other header."""
    headers = request.headers
    return "text/html" in headers.get("accept", "") and "upgrade-insecure-requests" in headers


def problem_page(problem: Problem, headers: Mapping[str, str]) -> HTMLResponse:
    detail = _KEY_ADVICE if problem.status == Kind.UNAUTHORIZED.status else problem.detail
    page = _PAGE.format(title=escape(problem.title), detail=escape(detail))
    return HTMLResponse(page, problem.status, headers)
