"""A report, as `satura optimize` prints it."""

from __future__ import annotations

from collections import Counter
from typing import Any

from satura._cli.console import abridged, duration, say, show_table, size

_VERDICTS = {True: ("passed", "green"), False: ("FAILED", "red"), None: ("not checked", "yellow")}
_MOST_LISTED = 5


def show_report(report: dict[str, Any]) -> None:
    _show_comparison(report["before"], report["after"])
    if report["native"]:
        _show_native(report["native"], report["inputs"])
    _show_fallback(report["fallback"])
    used = [name for name, rule in report["rules"].items() if rule["used"]]
    say(f"Rules used: {abridged(used, _MOST_LISTED) or 'none'}")
    for rejected in report["rejected_rules"]:
        say(f"Rule {rejected['rule']} was left out: {rejected['reason']}", "red")
    if missed := Counter(item["kind"] for item in report["missed"]):
        counts = ", ".join(f"{count} {kind}" for kind, count in missed.items())
        say(f"Missed optimizations: {counts} (see `missed` in report.json)")
    _show_verification(report["verification"])


def _show_comparison(before: dict[str, Any], after: dict[str, Any]) -> None:
    rows = [
        (name, str(before["operators"].get(name, 0)), str(after["operators"].get(name, 0)))
        for name in sorted(before["operators"] | after["operators"])
    ]
    rows += [
        (label, show(before[key]), show(after[key]))
        for label, key, show in (
            ("Nodes, without Constant", "nodes", str),
            ("Weights", "weight_bytes", size),
        )
    ]
    if before["cost"] and after["cost"]:  # they assume a typical core: only the ratio tells
        rows.append(("Predicted cost", "100.0%", f"{after['cost'] / before['cost']:.1%}"))
    show_table(("Portable model", "Before", "After"), rows)


def _show_native(native: dict[str, Any], inputs: list[dict[str, Any]]) -> None:
    if native["shapes"] is None:
        say(f"Native code for {native['target']}: compiled on first use")
        return
    say(
        f"Native code for {native['target']}: {len(native['calls'])} kernel calls, "
        f"predicted {duration(native['cost_after'])}, arena {size(native['peak_memory_bytes'])}"
    )
    dynamic = [
        x["name"] for x in inputs if x["shape"] != native["shapes"].get(x["name"], x["shape"])
    ]
    if dynamic:
        shapes = [f"{name}:{','.join(map(str, native['shapes'][name]))}" for name in dynamic]
        say(f"  It runs every shape. Those figures are for {abridged(shapes)}.")
    for entry in native["first_use"][:_MOST_LISTED]:
        say(
            f"  Compiled on first use: {entry['op_type']} {entry['node']!r}: {entry['reason']}",
            "yellow",
        )


def _show_fallback(fallback: list[dict[str, Any]]) -> None:
    if running := [entry for entry in fallback if entry.get("runs", True)]:
        heading = f"Not native: {len(running)} of the nodes will run in ONNX Runtime"
        _show_nodes(heading, running, "yellow")
    if refused := [entry for entry in fallback if not entry.get("runs", True)]:
        heading = (
            f"Not runnable: {len(refused)} of the nodes only pass through to the portable model"
        )
        _show_nodes(heading, refused, "red")


def _show_nodes(heading: str, entries: list[dict[str, Any]], style: str) -> None:
    say(heading, style)
    for entry in entries[:_MOST_LISTED]:
        say(f"  {entry['node']} ({entry['op_type']}): {entry['reason']}", style)
    if len(entries) > _MOST_LISTED:
        say("  and more: see `fallback` in report.json", style)


def _show_verification(verification: dict[str, Any]) -> None:
    verdict, style = _VERDICTS[verification["passed"]]
    if not verification["oracle"]:
        say(f"Verification: {verdict}: {verification['reason']}", style)
        return
    samples = f"{verification['samples']} sample{'s' * (verification['samples'] != 1)}"
    proven = f"of which {verification['proven']} proved something"
    say(f"Verification: {verdict}, against {verification['oracle']} on {samples}, {proven}", style)
    for form in "portable", "native":
        if check := verification[form]:
            verdict, style = _VERDICTS[check["passed"]]
            detail = "; ".join(filter(None, (check["reason"], _measures(check))))
            say(f"  {form}: {verdict}: {detail}", style)
            for disagreement in check["disagreements"]:
                say(f"    {disagreement}", "yellow")


def _measures(check: dict[str, Any]) -> str | None:
    error, proven = check["error"], check["proven_error"]
    if error is None:
        return None
    among = f" ({proven:.1e} where it proved something)" if proven not in (None, error) else ""
    return f"{check['metric']} error {error:.1e}{among}, tolerance {check['tolerance']:.2g}"
