"""A report, as `satura optimize` prints it."""

from __future__ import annotations

from collections import Counter
from typing import Any

from satura._cli.console import abridged, counted, say, show_table, size
from satura._cli.speed import show_speed

_VERDICTS = {True: ("passed", "green"), False: ("FAILED", "red"), None: ("not checked", "yellow")}
_MOST_LISTED = 5


def show_report(report: dict[str, Any]) -> None:
    if measured := report.get("measured"):
        show_speed(measured, is_quantized=bool(report["quantization"]))
    else:
        say(f"Speed: not measured: {report.get('not_measured')}\n", "yellow")
    _show_comparison(report["before"], report["after"])
    if report["native"]:
        _show_native(report["native"], report["inputs"])
    _show_fallback(report["fallback"])
    used = [name for name, rule in report["rules"].items() if rule["used"]]
    say(f"Rules used: {abridged(used, _MOST_LISTED) or 'none'}")
    for name, rule in report["rules"].items():
        if level := rule.get("needs_math"):
            say(f"Rule {name} was not tried: it needs --math {level}", "yellow")
    for rejected in report["rejected_rules"]:
        say(f"Rule {rejected['rule']} was left out: {rejected['reason']}", "red")
    if missed := Counter(item["kind"] for item in report["missed"]):
        counts = ", ".join(f"{count} {kind}" for kind, count in missed.items())
        say(f"Missed optimizations: {counts} (see `missed` in report.json)")
    if report["quantization"]:
        _show_quantization(report["quantization"])
    _show_verification(report["verification"], is_quantized=bool(report["quantization"]))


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
    show_table(("Portable model", "Before", "After"), rows)


def _show_native(native: dict[str, Any], inputs: list[dict[str, Any]]) -> None:
    if native["shapes"] is None:
        say(f"Native code for {native['target']}: compiled on first use")
        return
    say(
        f"Native code for {native['target']}: {len(native['calls'])} kernel calls, "
        f"arena {size(native['peak_memory_bytes'])}"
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


def _show_quantization(outcome: dict[str, Any]) -> None:
    mode, method, floats = outcome["mode"], outcome["method"], outcome["float_layers"]
    kind = f"{mode} weights" if method == "weights" else f"{method} {mode}"
    layers = counted(outcome["quantized_layers"] + len(floats), "layer")
    parts = [f"Quantization: {outcome['quantized_layers']} of {layers} in {kind}"]
    if count := outcome["calibration_samples"]:
        parts.append(f"calibrated on {counted(count, 'sample')}")
    if outcome["opset_after"] != outcome["opset_before"]:
        parts.append(f"opset raised from {outcome['opset_before']} to {outcome['opset_after']}")
    say(", ".join(parts), None if outcome["quantized_layers"] else "yellow")
    _show_loss(outcome)
    for layer in outcome["worst_layers"][:_MOST_LISTED]:
        fate = "" if layer["quantized"] else ", so it stays float"
        say(f"    {layer['node']} ({layer['op_type']}) alone: {layer['loss']:.2g}{fate}")
    for reason in dict.fromkeys(layer["reason"] for layer in floats):
        nodes = [layer["node"] for layer in floats if layer["reason"] == reason]
        say(f"  Float, since {reason}: {abridged(nodes)}")


def _show_loss(outcome: dict[str, Any]) -> None:
    if outcome["loss"] is None:
        say(f"  Loss: not measured: {outcome['reason']}", "yellow")
        return
    worst = max(outcome["outputs"], key=lambda output: output["loss"])
    is_real = outcome["measured_on"] == "sample_inputs"
    inputs = counted(outcome["samples"], "sample input" if is_real else "generated input")
    cosine = "" if worst["cosine"] is None else f" (cosine {worst['cosine']:.4f})"
    limit = "" if outcome["max_loss"] is None else f"; the limit is {outcome['max_loss']:g}"
    loss = f"{outcome['loss']:.2g} in {worst['name']!r}{cosine}"
    say(
        f"  Loss against the float model: {loss}, on {inputs}{limit}", None if is_real else "yellow"
    )


def _show_verification(verification: dict[str, Any], is_quantized: bool) -> None:
    verdict, style = _VERDICTS[verification["passed"]]
    if not verification["oracle"]:
        say(f"Verification: {verdict}: {verification['reason']}", style)
        return
    samples = counted(verification["samples"], "sample")
    oracle = "the quantized model in " * is_quantized + verification["oracle"]
    proven = f"of which {verification['proven']} proved something"
    say(f"Verification: {verdict}, against {oracle} on {samples}, {proven}", style)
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
