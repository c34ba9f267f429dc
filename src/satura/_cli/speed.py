"""A measurement, as `satura optimize` and `satura bench` print it."""

from __future__ import annotations

from typing import Any

from satura._cli.console import abridged, counted, duration, say, show_table

_ROWS = {
    "original": "Original, in ONNX Runtime",
    "portable": "Portable model, in ONNX Runtime",
    "native": "Native code",
}
_STYLES = {"faster": "bold green", "same": "bold yellow", "slower": "bold red"}


def show_speed(measured: dict[str, Any], is_quantized: bool = False) -> None:
    say(_headline(measured, is_quantized), _STYLES[measured["verdict"]])
    shapes = [f"{name}:{','.join(map(str, x))}" for name, x in measured["shapes"].items()]
    say(
        f"  Timed in turns with ONNX Runtime {measured['onnxruntime']}, on "
        f"{counted(measured['threads'], 'thread')} and {measured['inputs']} inputs "
        f"{abridged(shapes)}".rstrip()
    )
    for note in measured["notes"]:
        say(f"  Note: {note}", "yellow")
    baseline = measured[f"{measured['baseline']}_ms"]
    rows = [
        (
            label + " (told the shapes)" * (form in measured["told_shapes"]),
            duration(1e3 * time),
            f"{measured['spread'][form]:.0%}",
            f"{baseline / time:.2f}",
        )
        for form, label in _ROWS.items()
        if (time := measured[f"{form}_ms"])
    ]
    say()
    show_table(("Measured", "Time", "Spread", "Speedup"), rows)


def _headline(measured: dict[str, Any], is_quantized: bool) -> str:
    subject = "Native code" if measured["form"] == "native" else "The portable model"
    baseline = "float " * is_quantized + "original"
    if measured["baseline"] == "portable":
        baseline = "portable model"
    speedup, (low, high) = measured["speedup"], measured["speedup_range"]
    outcome = {
        "faster": f"{speedup:.2f}x faster ({low:.2f} to {high:.2f})",
        "slower": f"{1 / speedup:.2f}x SLOWER ({1 / high:.2f} to {1 / low:.2f})",
        "same": f"no faster (a speedup of {low:.2f} to {high:.2f})",
    }[measured["verdict"]]
    return f"{subject} is {outcome} than the {baseline} in ONNX Runtime"
