"""Writes the table of operators in docs/operators.md from the converters and ONNX's schemas.

Run `python docs/scripts/operator_table.py docs/operators.md` after adding a converter.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from pathlib import Path

import onnx
from onnx import defs

from satura.onnx_io.registry import converters

MARKER = "<!-- The rest is written by `python docs/scripts/operator_table.py`. -->"
_OTHERS = "These are native. Its other operators fall back."
_OLDEST_OPSET = 7


def with_tables(page: str) -> str:
    """`page` with everything after the marker written anew."""
    operators: dict[str, dict[str, list[defs.OpSchema]]] = defaultdict(lambda: defaultdict(list))
    for schema in defs.get_all_schemas_with_history():
        operators[schema.domain][schema.name].append(schema)
    lines = [MARKER, "", f"The tables cover onnx {onnx.__version__}."]
    for domain, by_name in sorted(operators.items()):
        lines += ["", f"### {domain or 'ai.onnx'}", ""]
        lines += ["| Operator | Versions | Runs as | Limits |", "|---|---|---|---|"]
        lines += [_row(by_name[name]) for name in sorted(by_name)]
    lines += ["", "### ONNX Runtime's operators", "", _OTHERS, ""]
    lines += ["| Operator | Domain | Limits |", "|---|---|---|"]
    for (domain, name), converter in sorted(converters().items()):
        if name not in operators.get(domain, ()):
            lines.append(f"| {name} | {domain or 'ai.onnx'} | {converter.limits} |")
    return page.partition(MARKER)[0] + "\n".join(lines) + "\n"


def _row(schemas: list[defs.OpSchema]) -> str:
    versions = sorted(schema.since_version for schema in schemas)
    newest = max(schemas, key=lambda schema: schema.since_version)
    if not newest.domain:  # of the older versions, only the last is still in force
        first = max((v for v in versions if v <= _OLDEST_OPSET), default=0)
        versions = [v for v in versions if v >= first]
    converter = converters().get((newest.domain, newest.name))
    has_body = newest.has_function or newest.has_context_dependent_function  # type: ignore[attr-defined]
    kind = "native" if converter else "native, by its function" if has_body else "fallback"
    limits = converter.limits if converter else ""
    return f"| {newest.name} | {', '.join(map(str, versions))} | {kind} | {limits} |"


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(with_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
