"""Arguments that several commands share, and the reading of their values."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from satura._cli.console import abridged, errors
from satura.ir.errors import InputError, OptionError

if TYPE_CHECKING:
    from satura._api.options import Options
    from satura.ir.dtypes import Array

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file.", show_default=False)]
Saved = Annotated[
    Path,
    typer.Argument(metavar="FOLDER", help="A saved result, or its zip file.", show_default=False),
]
Shape = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="NAME:1,3,224,224", help="An input's shape. Repeatable."),
]
Target = Annotated[str, typer.Option(help="host, a preset's name, or a target file.")]
Math = Annotated[
    Literal["strict", "relaxed", "fast", "approximate"],
    typer.Option(help="How far rules may change floating-point results."),
]
Profile = Annotated[
    str | None,
    typer.Option(
        metavar="NAME|FILE",
        help="What the portable model may hold: onnxruntime, or a profile file.",
    ),
]
Precision = Annotated[
    Literal["f32", "bf16"], typer.Option(help="The type in which matrices may be multiplied.")
]
Rules = Annotated[
    list[Path] | None, typer.Option("--rules", help="An extra .egg file or folder. Repeatable.")
]
Disable = Annotated[
    list[str] | None,
    typer.Option("--disable", metavar="NAME", help="A rule or rule set to leave out. Repeatable."),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="[NAME=]FILE",
        help="A .npz file of inputs by name, or one input as .npy. Repeatable.",
    ),
]
Samples = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="[NAME=]FILE",
        help="A sample to verify and calibrate with: a .npz file of inputs by name, a folder of "
        "those, or one input as .npy. Repeatable.",
    ),
]
Threads = Annotated[
    int | None, typer.Option(min=1, help="By default, every core that the process may use.")
]


def job_options(
    shape: list[str] | None,
    target: str,
    math: str,
    precision: str,
    rules: list[Path] | None,
    disable: list[str] | None,
    profile: str | None = None,
) -> Options:
    from satura._api.options import Options

    settings = {"target": target, "math": math, "precision": precision, "profile": profile}
    return Options.parse(
        {"shapes": parse_shapes(shape), "rules": rules, "disable": disable, **settings}
    )


def parse_shapes(texts: Sequence[str] | None) -> dict[str, tuple[int, ...]] | None:
    """Names may hold colons, as TensorFlow's do, so the last colon or equals sign divides."""
    shapes: dict[str, tuple[int, ...]] = {}
    for text in texts or ():
        match = re.fullmatch(r"(.+)[:=]\s*[\[(]?((?:\s*[0-9]+\s*(?:[,xX]|\b))*)[\])]?\s*", text)
        if not match:
            raise OptionError(f"cannot read the shape {text!r}; write it as NAME:1,3,224,224")
        name, shape = match[1], tuple(map(int, re.findall(r"[0-9]+", match[2])))
        if shapes.setdefault(name, shape) != shape:
            raise OptionError(f"input {name!r} is given two different shapes")
    return shapes or None


def read_inputs(texts: Sequence[str], names: Sequence[str] = ()) -> dict[str, Array]:
    """An array with no name goes to the only input among `names`."""
    return _last_of_each(_arrays_by_name(texts, names))


def read_samples(texts: Sequence[str]) -> list[dict[str, Array]]:
    """The n-th array of each input belongs to the n-th sample, if all have as many."""
    arrays = _arrays_by_name(file for text in texts for file in _sample_files(text))
    if len({len(given) for given in arrays.values()}) > 1:
        return [_last_of_each(arrays)]
    return [dict(zip(arrays, sample)) for sample in zip(*arrays.values())]


def _sample_files(text: str) -> list[str]:
    files = sorted(map(str, Path(text).glob("*.npz"))) if Path(text).is_dir() else [text]
    if not files:
        raise InputError(f"the folder {text} has no .npz file")
    return files


def _arrays_by_name(texts: Iterable[str], names: Sequence[str] = ()) -> dict[str, list[Array]]:
    arrays: dict[str, list[Array]] = {}
    for text in texts:
        for name, array in _read_input(text, names).items():
            arrays.setdefault(name, []).append(array)
    return arrays


def _last_of_each(arrays: Mapping[str, Sequence[Array]]) -> dict[str, Array]:
    if repeated := [repr(name) for name, given in arrays.items() if len(given) > 1]:
        errors.print(f"warning: --input repeats {abridged(repeated)}; the last of each is used")
    return {name: given[-1] for name, given in arrays.items()}


def _read_input(text: str, names: Sequence[str]) -> dict[str, Array]:
    from satura._api.arrays import read_arrays

    name, _, file = ("", "", text) if Path(text).exists() else text.partition("=")
    loaded = read_arrays(file or text, file or text)
    if isinstance(loaded, dict):
        return loaded
    if name or len(names) == 1:
        return {name or names[0]: loaded}
    raise InputError(f"say which input {text} is for: --input NAME={text}")
