"""Writes the report of a finished job."""

from __future__ import annotations

import dataclasses
import math
import resource
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from satura._driver.job import Job, Native
from satura._driver.recipe import Recipe
from satura._driver.search import Rewritten
from satura._report import schema
from satura._report.fusions import fusions, missed_in
from satura._version import VERSION
from satura.ir.dtypes import Array
from satura.ir.interface import NodeArg
from satura.ir.narrow_types import NARROW_TYPES
from satura.ir.queries import bodies
from satura.ir.target import Target
from satura.onnx_io import Model, tensors
from satura.onnx_io.interface import interface_of
from satura.onnx_io.obstacles import Obstacle
from satura.onnx_io.subgraphs import all_nodes, graphs_of
from satura.rewrites.engine.statistics import Statistics


def make_report(job: Job, options: dict[str, Any], seconds: Mapping[str, float]) -> schema.Report:
    portable, interface = job.portable.build, interface_of(job.portable.build.model)
    extraction = portable.rewritten.extraction
    # It says nothing of quantized operators, which each runtime fuses in its own way.
    cost = extraction.cost - extraction.storage_cost
    first = job.quantized.folded if job.quantized else job.portable
    original = first.build.rewritten.extraction
    searches: dict[Any, Sequence[Rewritten]] = {"portable": job.portable.searches}
    if job.native and job.native.searches:
        searches["native"] = job.native.searches
    native_graphs = [build.graph for build in job.native.builds] if job.native else []
    fallback = _nodes(job.native.fallback.nodes if job.native else ())
    missed = [
        *(_missed_fallback(entry) for entry in fallback),
        *(item for form, runs in searches.items() for item in _spent_budgets(form, runs)),
        *(item for graph in native_graphs for item in missed_in(graph)),
    ]
    return schema.Report(
        satura=VERSION,
        options=options,
        inputs=_values(interface.inputs),
        outputs=_values(interface.outputs),
        overridable_initializers=_values(interface.overridable),
        verification=job.verification,
        measured=None if isinstance(job.measured, str) else job.measured,
        not_measured=job.measured if isinstance(job.measured, str) else None,
        quantization=job.quantized.outcome if job.quantized else None,
        fallback=fallback,
        before=_summary(job.model, original.input_cost - original.input_storage_cost),
        after=_summary(portable.model, math.nan if job.quantized else cost),
        native=_native(job.native, job.recipe.target) if job.native else None,
        rules=_rules([*first.searches, *chain(*searches.values())], job.recipe),
        rejected_rules=list(job.rejected),
        egraph={form: _search(runs) for form, runs in searches.items()},
        fused=[fusion for graph in native_graphs for fusion in fusions(graph)],
        missed=missed,
        peak_memory_bytes=_peak_memory(),
        seconds={name: round(time, 3) for name, time in seconds.items()},
    )


def _values(arguments: Sequence[NodeArg]) -> list[schema.Value]:
    return [schema.Value(**dataclasses.asdict(argument)) for argument in arguments]


def _nodes(obstacles: Sequence[Obstacle]) -> list[schema.Fallback]:
    return [
        schema.Fallback(node=x.name, op_type=x.op_type, reason=x.reason, runs=x.runs)
        for x in obstacles
    ]


def add_fallback(report: dict[str, Any], obstacle: Obstacle) -> None:
    """Adds to a finished report a node that was found when code was compiled on first use."""
    (entry,) = _nodes([obstacle])
    if (entry.node, entry.op_type) not in ((x["node"], x["op_type"]) for x in report["fallback"]):
        report["fallback"].append(entry.model_dump(mode="json"))
        report["missed"].append(_missed_fallback(entry).model_dump(mode="json"))


def _summary(model: Model, cost: float) -> schema.ModelSummary:
    nodes = list(all_nodes(model.proto.graph.node))
    counts = Counter(node.op_type for node in nodes)
    inner = [x for node in nodes for graph in graphs_of(node) for x in graph.initializer]
    inner += [x.t for node in nodes if node.op_type == "Constant" for x in node.attribute]
    return schema.ModelSummary(
        nodes=len(nodes) - counts["Constant"],
        operators=dict(sorted(counts.items())),
        weight_bytes=sum(map(_stored_bytes, model.weights.values()))
        + sum(x.ByteSize() for x in inner),
        cost=_microseconds(cost),
    )


def _stored_bytes(array: Array) -> int:
    """NumPy gives a whole byte to each element of int4."""
    narrow = NARROW_TYPES.get(f"tensor({tensors.type_name(tensors.code_of(array))})")
    return narrow.stored_bytes(array.size) if narrow else array.nbytes


def _native(native: Native, target: Target) -> schema.Native:
    is_whole = bool(native.segments and native.segments.whole)
    summary = schema.Native(
        target=target.name,
        triple=target.triple,
        features=sorted(target.features),
        standalone=is_whole,
        first_use=_nodes(native.first_use),
    )
    if not native.builds or native.shapes is None:
        return summary
    programs = [build.program for build in native.builds]
    calls = [
        schema.KernelCall(
            kernel=call.kernel.name,
            origins=list(call.origins),
            microseconds=round(call.work.microseconds, 3),
            flops=call.work.flops,
            bytes=call.work.bytes,
            runs=call.runs,
            runs_vary=call.runs_vary,
        )
        for program in programs
        for call in program.calls()
    ]
    # Extraction prices each body on its own, so its cost of the input leaves them out.
    has_bodies = any(bodies(x.op) for build in native.builds for x in build.graph.nodes())
    before = math.nan if has_bodies else sum(x.extraction.input_cost for x in native.searches)
    figures = {
        "shapes": {name: list(shape) for name, shape in native.shapes.items()},
        "cost_before": _microseconds(before),
        "cost_after": _microseconds(sum(call.runs * call.microseconds for call in calls)),
        "peak_memory_bytes": sum(program.typical_bytes for program in programs),
        "weight_bytes": sum(x.tensor.bytes for x in {x for p in programs for x in p.weights}),
        "calls": calls,
    }
    return summary.model_copy(update=figures)


def _rules(searches: Sequence[Rewritten], recipe: Recipe) -> dict[str, schema.RuleUse]:
    """The rules that matched. Both forms run the first phase, so a count is that of the larger."""
    matches: Counter[str] = Counter()
    for search in searches:
        matches |= Counter({name: x.matches for name, x in search.statistics.rules.items()})
    used = {name for search in searches for name in search.extraction.rules_used}
    uses = {x: schema.RuleUse(matches=count, used=x in used) for x, count in matches.items()}
    book, running = recipe.rulebook, set(recipe.rulebook.rules)
    for rule in (x for x in book.loaded if not x.is_builtin):
        uses[rule.name] = schema.RuleUse(
            matches=matches[rule.name],
            used=rule.name in used,
            file=Path(rule.file).name,
            needs_math=None if book.allows(rule) else rule.math,
            disabled=book.allows(rule) and rule not in running,
        )
    return dict(sorted(uses.items()))


def _search(runs: Sequence[Rewritten]) -> schema.Search:
    statistics = Statistics.total([run.statistics for run in runs])
    largest = max((run.extraction for run in runs), key=lambda extraction: extraction.cost)
    return schema.Search(
        nodes=statistics.nodes,
        classes=statistics.classes,
        iterations=sum(phase.iterations for phase in statistics.phases),
        stopped=statistics.stop,
        extraction=largest.method,
        gap=largest.gap,
    )


def _missed_fallback(entry: schema.Fallback) -> schema.Missed:
    fate = "runs in ONNX Runtime" if entry.runs else "cannot be run"
    message = f"{entry.op_type} ({entry.node!r}) {fate}: {entry.reason}"
    return schema.Missed(kind="fallback", nodes=[entry.node], message=message)


def _spent_budgets(form: str, runs: Sequence[Rewritten]) -> Iterator[schema.Missed]:
    statistics = Statistics.total([run.statistics for run in runs])
    options = {"iteration limit": "max_iterations", "time limit": "max_seconds"}
    messages = [
        f"the {phase.name} phase stopped at its {phase.stop}; "
        f"raise {options.get(phase.stop, 'max_enodes')} to search further"
        for phase in statistics.phases
        if phase.stop != "saturated"
    ]
    messages += statistics.growth
    messages += sorted(
        {f"extraction was greedy: {x}" for run in runs for x in run.extraction.failures}
    )
    for message in messages:
        yield schema.Missed(kind="budget", nodes=[], message=f"for the {form} form, {message}")


def _microseconds(cost: float) -> float | None:
    return round(cost, 3) if math.isfinite(cost) else None


def _peak_memory() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
