"""Verifies the forms of one job against its original model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from satura._verify.checker import Checker
from satura._verify.comparison import tolerance_for
from satura._verify.noise import Noise
from satura._verify.oracles import in_onnx_runtime
from satura._verify.reference import NoReference, Oracle, Reference, consult
from satura._verify.samples import Sample, Sampler, Shapes
from satura._verify.sizes import FurtherSamples
from satura._verify.verdicts import Check, Verification
from satura.ir import ops
from satura.ir.errors import Error
from satura.ir.estimates import Estimate
from satura.ir.graph import Graph, Node
from satura.ir.interface import Feeds, Interface, Runner
from satura.ir.queries import bodies
from satura.onnx_io import Model, source_of
from satura.onnx_io.loader import ModelSource
from satura.onnx_io.subgraphs import all_nodes


@dataclass(frozen=True)
class Criteria:
    """How a job is to be verified."""

    verify: bool
    #: The type in which native code may multiply, which widens the default tolerance.
    precision: str
    tolerance: float | None
    #: The user's own inputs, in place of generated ones.
    samples: Sequence[Feeds]
    sample_shapes: Shapes

    @property
    def typical_shapes(self) -> Shapes:
        """What the user has shown of the shapes that the model will meet."""
        first = self.samples[0] if self.samples and isinstance(self.samples[0], Mapping) else {}
        return {name: x.shape for name, x in first.items() if hasattr(x, "shape")} | dict(
            self.sample_shapes
        )


class Verifier:
    """The reference is computed once, however many candidates are checked against it."""

    def __init__(
        self,
        source: ModelSource,
        model: Model,
        graph: Graph,
        interface: Interface,
        criteria: Criteria,
        in_interpreter: Callable[[Model], Runner],
        typical: Estimate,
    ) -> None:
        """`graph` is `model` as imported, and `typical` the sizes that kernels are chosen for."""
        self._model, self._graph, self._criteria = model, graph, criteria
        self._in_interpreter, given = in_interpreter, criteria.samples
        self._oracles = (
            Oracle("ONNX Runtime", in_onnx_runtime, partial(in_onnx_runtime, model, source)),
            Oracle("the NumPy interpreter", in_interpreter, partial(in_interpreter, model)),
        )
        self._interface, self._typical = interface, typical
        self._checkers: dict[str, Checker] = {}
        self._given = [Sample(f"given #{i}", interface.accept(x)) for i, x in enumerate(given, 1)]
        self._sampler = Sampler(interface, graph, model.defaults, criteria.sample_shapes)

    @cached_property
    def reference(self) -> Reference | str:
        """The original model's answers, or why there are none."""
        if not self._criteria.verify:
            return "verification is turned off"
        undrawable = [value for value in self._interface.inputs if value.dtype is None]
        if undrawable and not self._given:
            value = undrawable[0]
            return f"no sample can be drawn for {value.name!r} ({value.type}); give your own inputs"
        try:
            further = self._further.accepted if self._further else None
            return consult(self._oracles, self._attempts, further)
        except NoReference as error:
            return str(error)

    def check_portable(self, portable: Model) -> Check:
        """It must run wherever the original did."""
        if isinstance(self.reference, str):
            return Check(passed=None, reason=self.reference)
        try:
            runner = self.reference.oracle.load(portable)
        except Error as error:
            return Check(passed=False, reason=f"it does not load: {error}")
        return self._checker(self.reference, "f32").check(runner)

    def check_native(self, runner: Runner, at_all_sizes: bool) -> Check:
        if isinstance(self.reference, str):
            return Check(passed=None, reason=self.reference)
        return self._checker(self.reference, self._criteria.precision).check(runner, at_all_sizes)

    def conclude(
        self, portable: Check, native: Check | None, held: Iterable[Check]
    ) -> Verification:
        """`held` are the checks of what the result holds now, which decide the verdict."""
        if isinstance(self.reference, str):
            return Verification(
                passed=None, reason=self.reference, portable=portable, native=native
            )
        doubt = next((check.reason for check in held if not check.passed), None)
        return Verification(
            passed=None if doubt else True,
            reason=doubt,
            oracle=self.reference.oracle.name,
            samples=len(self.reference.cases) + len(self.reference.further),
            portable=portable,
            native=native,
        )

    def _attempts(self) -> Iterator[list[Sample]]:
        if self._given:
            yield self._given
            return
        candidates = self._sampler.candidates()
        yield from map(self._sampler.samples, candidates)
        if self._further and not self._criteria.sample_shapes:
            yield from map(self._sampler.samples, self._further.solved(candidates[0]))

    @cached_property
    def _further(self) -> FurtherSamples | None:
        if self._given or self._interface.is_static:
            return None
        return FurtherSamples(self._graph, self._interface, self._sampler, self._typical)

    def _checker(self, reference: Reference, precision: str) -> Checker:
        if precision not in self._checkers:
            graph, model = self._graph, self._model
            tolerance = tolerance_for(graph, precision, self._criteria.tolerance)
            self._checkers[precision] = Checker(
                reference,
                graph.output_names,
                set(_random_outputs(graph)),
                self._in_interpreter(model),
                tolerance,
                Noise(model, reference.oracle.load, tolerance.rounding),
            )
        return self._checkers[precision]


def _random_outputs(graph: Graph) -> Iterator[str]:
    random: set[Node] = set()
    for node in graph.nodes():
        if _draws(node) or not random.isdisjoint(node.inputs):
            random.add(node)
    return (name for name, node in zip(graph.output_names, graph.outputs) if node in random)


def _draws(node: Node) -> bool:
    if isinstance(node.op, ops.Onnx) and not source_of(node.op).is_weight:
        return any(
            x.op_type.startswith(("Random", "Bernoulli", "Multinomial"))
            or (x.op_type == "Dropout" and len(x.input) > 2)  # the third says if it is training
            for x in all_nodes([source_of(node.op).proto])
        )
    inner = (x for body in bodies(node.op) for x in body.nodes())
    return isinstance(node.op, ops.Random) or any(map(_draws, inner))
