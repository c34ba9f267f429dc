"""Runs one form of a result on every sample, and sums up what they show."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from satura._verify.comparison import Tolerance, says_nothing
from satura._verify.judge import Finding, Judge
from satura._verify.reference import Case, Reference
from satura._verify.retest import SAMPLES, Retest
from satura._verify.verdicts import Cause, Check
from satura.ir.errors import Error
from satura.ir.interface import Runner


@dataclass(frozen=True)
class _Entry:
    case: Case
    output: str
    finding: Finding


@dataclass(frozen=True)
class Checker:
    reference: Reference
    output_names: Sequence[str]
    #: The outputs that differ from run to run.
    random_outputs: Collection[str]
    tolerance: Tolerance
    judge: Judge
    retest: Retest

    def check(self, run: Runner, at_all_sizes: bool = True) -> Check:
        entries: list[_Entry] = []
        failure: tuple[Cause, str] | None = None
        for entry in self._entries(run, at_all_sizes):
            entries.append(entry)
            # A loss of accuracy is the milder failure, so it must not hide another.
            if (fault := entry.finding.fault) and (not failure or fault[0] != "accuracy"):
                failure = fault[0], f"{fault[1]} on the {entry.case.sample.label} sample"
                if fault[0] != "accuracy":
                    break
        if not failure and (name := self._never_matching(run, entries)):
            failure = (
                "values",
                f"output {name!r} is beyond the tolerance on all of {SAMPLES} small "
                "samples, of which quantization noise explains fewer than half",
            )
        summary = self._summary(entries)
        if failure:
            return replace(summary, passed=False, cause=failure[0], reason=failure[1])
        doubt = next(filter(None, (self._doubt(x, entries) for x in self.output_names)), None)
        return replace(summary, passed=None if doubt else True, reason=doubt)

    def _entries(self, run: Runner, at_all_sizes: bool) -> Iterator[_Entry]:
        first = self.reference.cases[0].sample
        further = (x for x in self.reference.further if at_all_sizes or x.sample.is_like(first))
        for case in (*self.reference.cases, *further):
            try:
                outputs = run(case.sample.feeds)
            except Error as error:
                fault = None if self.judge.may_refuse(case) else f"it raises '{error}'"
                yield _Entry(case, "", Finding(math.inf, fault=("error", fault) if fault else None))
                continue
            for position, name in enumerate(self.output_names):
                if name in self.random_outputs or says_nothing(case.outputs[position]):
                    continue
                finding = self.judge.judge(case, position, outputs[position])
                if fault_found := finding.fault:
                    named = fault_found[0], f"output {name!r} {fault_found[1]}"
                    finding = replace(finding, fault=named)
                yield _Entry(case, name, finding)

    def _never_matching(self, run: Runner, entries: Sequence[_Entry]) -> str | None:
        """A quantized output that seldom passed without the excuse of noise gets a retest."""
        doubtful = []
        for position, name in enumerate(self.output_names if self.tolerance.is_quantized else ()):
            own = (x.finding for x in entries if x.output == name and x.case.sample.is_telling)
            matches = [x.proof <= self.tolerance.limit for x in own if x.proof is not None]
            if 2 * sum(matches) < len(matches):
                doubtful.append(position)
        found = self.retest.never_matching(run, doubtful)
        return None if found is None else self.output_names[found]

    def _summary(self, entries: Sequence[_Entry]) -> Check:
        findings = [entry.finding for entry in entries]
        proven = {x.case.sample.label for x in entries if x.finding.proof is not None}
        return Check(
            passed=None,
            error=max((x.error for x in findings if math.isfinite(x.error)), default=None),
            metric=self.tolerance.metric,
            tolerance=self.judge.limit,
            proven=len(proven),
            proven_error=max(
                (x.proof for x in findings if x.proof is not None and math.isfinite(x.proof)),
                default=None,
            ),
            disagreements=tuple(dict.fromkeys(x.disagreement for x in findings if x.disagreement)),
        )

    def _doubt(self, name: str, entries: Sequence[_Entry]) -> str | None:
        if name in self.random_outputs:
            return f"output {name!r} is random"
        own = [x for x in entries if x.output == name]
        proving = [x.case.sample for x in own if x.finding.proof is not None]
        compared = [x.finding for x in own if x.case.sample.is_telling]
        if any(sample.is_telling for sample in proving):
            return None
        if not compared:
            if any(sample.is_harsh for sample in proving):
                return None
            return f"every ordinary sample is refused or makes {name!r} NaN; give your own inputs"
        if disagreement := next(filter(None, (x.disagreement for x in compared)), None):
            return disagreement
        return (
            f"output {name!r} is beyond the tolerance on every ordinary sample, where the "
            "original is itself unstable or undefined; give your own inputs or a larger tolerance"
        )
