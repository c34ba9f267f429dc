"""`satura rules list`, `check` and `explain`."""

from __future__ import annotations

import dataclasses
import json
import textwrap
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from satura._cli import arguments
from satura._cli.console import abridged, say, show_table

if TYPE_CHECKING:
    from satura.rewrites.explain.explanation import RuleExplanation

app = typer.Typer(
    help="List, check and explain rules.", no_args_is_help=True, rich_markup_mode=None
)

_STYLES = {"passed": "green", "false": "red", "not exercised": "yellow"}
_PROOF_STYLES = {"proved": "green", "unknown": "yellow", "out of reach": "dim"}


@app.command("list")
def list_(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="Only these rules, topics or sets."),
    ] = None,
    math: arguments.Math = "relaxed",
    rules: arguments.Rules = None,
    disable: arguments.Disable = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with comments.")] = False,
) -> None:
    """List the rules, and whether these options enable each."""
    from satura.rewrites import list_rules, load_rules

    book = load_rules(rules or (), disable or (), math)
    chosen = {rule.name for name in names or () for rule in book.named(name)}
    listed = [rule for rule in list_rules(book) if not names or rule.name in chosen]
    if as_json:
        print(json.dumps(list(map(dataclasses.asdict, listed)), indent=2))
        return
    rows = (
        (
            rule.name,
            rule.set,
            rule.math,
            "yes" if rule.enabled else "no",
            f"{rule.file}:{rule.line}",
        )
        for rule in listed
    )
    show_table(("Rule", "Set", "Math", "Enabled", "Place"), rows, left=range(5))


@app.command()
def check(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="Rule files or folders; by default the built-in."),
    ] = None,
    example: Annotated[
        list[Path] | None,
        typer.Option(help="A test .egg file or an .onnx model with more instances. Repeatable."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Of the random instances.")] = 0,
    prove: Annotated[
        bool, typer.Option("--prove", help="Also ask Z3 for a proof of each rule within its reach.")
    ] = False,
) -> None:
    """Type-check rules, then test on seeded instances that they are true."""
    from satura._cli.backends.rule_tools import check_files

    verdicts = check_files(files or [], example or [], seed, prove)
    for verdict in verdicts:
        count = f" on {verdict.instances} instances" if verdict.status == "passed" else ""
        place = f"{verdict.file}:{verdict.line}"
        say(f"{place}: {verdict.name}: {verdict.status}{count}", _STYLES[verdict.status])
        if verdict.detail:
            say(textwrap.indent(verdict.detail, "    "))
        if proof := verdict.proof:
            say(f"    {proof.status}: {proof.detail}", _PROOF_STYLES[proof.status])
    counts: Counter[str] = Counter(verdict.status for verdict in verdicts)
    say(", ".join(f"{counts[status]} {status}" for status in _STYLES))
    if prove:
        counts = Counter(verdict.proof.status for verdict in verdicts if verdict.proof)
        say(", ".join(f"{counts[status]} {status}" for status in _PROOF_STYLES))
    if not all(verdict.is_pass for verdict in verdicts):
        raise typer.Exit(1)


@app.command()
def explain(
    model: arguments.Model,
    rule: Annotated[
        str | None, typer.Option(metavar="NAME", help="Say why this rule or set is used or not.")
    ] = None,
    node: Annotated[
        str | None, typer.Option(metavar="NAME", help="Say what the rules did at this ONNX node.")
    ] = None,
    native: Annotated[
        bool, typer.Option("--native/--portable", help="Which form to explain.")
    ] = True,
    shape: arguments.Shape = None,
    target: arguments.Target = "host",
    math: arguments.Math = "relaxed",
    precision: arguments.Precision = "f32",
    profile: arguments.Profile = None,
    rules: arguments.Rules = None,
    disable: arguments.Disable = None,
) -> None:
    """Say which rules match a model, which its result uses, and why not."""
    from satura._cli.backends import rule_tools

    options = arguments.job_options(shape, target, math, precision, rules, disable, profile)
    found = rule_tools.explain(model, options.model_copy(update={"native": native}), rule, node)
    if native and not found.is_native:
        say("This is about the portable model: native code is compiled on first use.")
    for sentence in found.growth:
        say(sentence, "yellow")
    if rule is None and node is None:
        _show_overview(found.rules, found.extra_rules)
        return
    for entry in found.rules:
        say(f"{entry.name} ({entry.file}:{entry.line}): {entry.status}", "bold")
        say(f"    {entry.reason}")
        if entry.nodes:
            say(f"    matches: {entry.matches}, at {', '.join(entry.nodes)}")
        if entry.only_with_rule and rule is not None:
            _show_costs(entry)
    if not found.rules:
        say("No rule's pattern matches there.")


def _show_costs(entry: RuleExplanation) -> None:
    sides = {"with it": entry.only_with_rule, "chosen": entry.only_in_result}
    rows = (
        (side, x.op, x.type, f"{x.microseconds:.3g}", abridged(x.origins, 2))
        for side, costs in sides.items()
        for x in costs
    )
    show_table(("Form", "Operator", "Result", "us", "At"), rows, left=(0, 1, 2, 4))


def _show_overview(entries: list[RuleExplanation], extra_rules: list[str]) -> None:
    listed = [entry for entry in entries if entry.matches or entry.name in extra_rules]
    listed.sort(key=lambda entry: entry.status != "used")
    rows = ((x.name, x.status, str(x.matches), abridged(x.nodes, 2)) for x in listed)
    show_table(("Rule", "Status", "Matches", "At"), rows, left=(0, 1, 3))
    say(f"{len(entries) - len(listed)} other rules did not apply. Ask why with --rule or --node.")
