"""The extraction solvers against brute force, on random problems with cycles and fused classes."""

import itertools
import math
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import highspy
import pytest

from satura.rewrites import Budget
from satura.rewrites.extraction import ilp
from satura.rewrites.extraction.problem import Option, Problem, components
from satura.rewrites.extraction.pruning import pruned, unavoidable_groups
from satura.rewrites.extraction.sharing import unshared_groups
from satura.rewrites.extraction.solver import solve

CLASSES = 8


def random_problem(seed):
    rng = random.Random(seed)
    fused = [0 < c < CLASSES - 2 and rng.random() < 0.25 for c in range(CLASSES)]
    groups = list(range(CLASSES))
    options = [[] for _ in range(CLASSES)]
    for c in range(CLASSES):
        for _ in range(rng.randint(1, 2)):
            reach = CLASSES if rng.random() < 0.2 else c
            operands = rng.sample(range(reach), min(reach, rng.choice([0, 1, 1, 2, 2, 2])))
            options[c].append(Option(c, rng.randint(0, 20), tuple(operands)))
        if c and rng.random() < 0.35:
            groups[c] = groups[c - 1]
            options[c].append(Option(c, rng.randint(0, 3), (c - 1,)))
            options[c - 1].append(Option(c - 1, rng.randint(0, 3), (c,)))
    return Problem(options, [CLASSES - 1, CLASSES - 2][: rng.randint(1, 2)], fused, groups)


def evaluations(problem, choice):
    """How often each class is computed, or None if the choice has a cycle."""
    counts = Counter()

    def visit(c, path):
        if c in path:
            return False
        if counts[c] and not problem.fused[c]:
            return True
        counts[c] += 1
        return all(visit(k, {*path, c}) for k in choice[c].operands)

    return +counts if all(visit(root, set()) for root in problem.roots) else None


def every_choice(problem):
    for choice in itertools.product(*(options or [None] for options in problem.options)):
        if counts := evaluations(problem, choice):
            yield choice, counts, sum(choice[c].cost * n for c, n in counts.items())


def computes_each_tensor_once(problem, choice, counts):
    group = problem.groups
    made = [group[c] for c in counts if group[c] not in [group[k] for k in choice[c].operands]]
    return len(made) == len(set(made)) and max(counts.values()) == 1


def cost_of(problem, choice):
    return sum(choice[c].cost * n for c, n in evaluations(problem, choice).items())


def feasible_problems(count):
    for seed in range(count):
        problem = random_problem(seed)
        choices = list(every_choice(problem))
        reduced = pruned(problem)
        assert all(reduced.options[root] for root in problem.roots) == bool(choices), seed
        if choices:
            yield seed, reduced, choices


def test_small_problems_are_solved_exactly():
    greedy_misses = gaps = 0
    for seed, problem, choices in feasible_problems(250):
        best = min(cost for *_, cost in choices)
        solved = solve(problem, {}, Budget())
        assert cost_of(problem, solved.choice) == best, seed
        assert solved.bound <= best + 1e-6, seed
        gaps += solved.bound < best - 1e-2
        greedy_misses += cost_of(problem, solve(problem, {}, Budget(ilp=False)).choice) > best
    assert gaps <= 2
    assert greedy_misses, "no problem needed the integer program"


def test_the_program_for_large_problems_finds_the_best_choice_without_recomputation(monkeypatch):
    monkeypatch.setattr(ilp, "_SMALL", 0)
    for seed, problem, _ in feasible_problems(250):
        costs = [x[2] for x in every_choice(problem) if computes_each_tensor_once(problem, *x[:2])]
        solved = solve(problem, {}, Budget())
        best = min(costs, default=math.inf)
        assert cost_of(problem, solved.choice) <= best, seed
        assert solved.bound is None or solved.bound <= best + 1e-6, seed


def test_what_the_program_is_told_holds_for_every_choice():
    for seed, problem, _ in feasible_problems(150):
        groups = problem.groups
        unavoidable, unshared = unavoidable_groups(problem, groups), unshared_groups(problem)
        for choice, counts, _ in every_choice(problem):
            assert set(unavoidable) <= {groups[c] for c in counts}, seed
            if computes_each_tensor_once(problem, choice, counts):
                reads = Counter(groups[root] for root in problem.roots)
                for c in counts:
                    reads.update(groups[k] for k in choice[c].operands if groups[k] != groups[c])
                assert all(reads[group] <= 1 for group in unshared), seed


def merge_problem():
    """Three products of class 0, each alone for 10, or as a slice of one product that costs 20."""
    parts = [[Option(c, 10, (0,)), Option(c, 1, (1,))] for c in (2, 3, 4)]
    options = [[Option(0, 0, ())], [Option(1, 20, (0,))], *parts]
    return Problem(options, [2, 3, 4], [False] * 5, range(5))


def test_the_program_finds_sharing_that_no_single_change_pays_for():
    problem = merge_problem()
    assert cost_of(problem, solve(problem, {}, Budget(ilp=False)).choice) == 30
    assert cost_of(problem, solve(problem, {}, Budget()).choice) == 23


def test_when_the_clock_ends_the_program_the_greedy_choice_stands():
    solved = solve(merge_problem(), {}, Budget(seconds=0))
    assert (solved.method, solved.bound) == ("time limit", None)
    assert cost_of(merge_problem(), solved.choice) == 30


def test_a_long_residual_chain_is_not_counted_as_a_tree():
    """Each layer reads its input twice. The last class may skip 1 of cost by paying 100."""
    depth = 3000
    options = [[Option(0, 1, ())]]
    for c in range(1, 2 * depth, 2):
        options += [[Option(c, 1, (c - 1,))], [Option(c + 1, 1, (c - 1, c))]]
    options[-1].append(Option(2 * depth, 100, (2 * depth - 2,)))
    count = len(options)
    problem = Problem(options, [count - 1], [False] * count, range(count))
    assert problem.total(solve(problem, {}, Budget(ilp=False)).choice) == count


def test_components_come_operands_first():
    edges = {0: [1], 1: [2, 4], 2: [3], 3: [1, 4], 4: []}
    assert [sorted(members) for members in components([0], edges.get)] == [[4], [1, 2, 3], [0]]


def test_a_model_tied_into_one_component_is_untangled():
    """A chain, each link of which reads a size. The size is dear from the input, and free from any
    link, though the links before that one must then do without it.
    """
    links = range(2, 202)
    size = [Option(1, 50, (0,)), *(Option(1, 0, (c,)) for c in links)]
    chain = [[Option(c, 2, (1, c - 1 if c > 2 else 0)), Option(c, 3, (c - 1,))] for c in links]
    chain[0].append(Option(2, 3, (0,)))
    problem = Problem([[Option(0, 0, ())], size, *chain], [201], [False] * 202, range(202))
    problem = pruned(problem)
    assert max(map(len, problem.components)) > 200
    assert problem.total(solve(problem, {}, Budget()).choice) <= 50 + 2 * len(links)


def test_other_users_of_highs_neither_break_the_program_nor_are_broken_by_it():
    def theirs():
        highs = highspy.Highs()
        highs.setOptionValue("output_flag", False)
        highs.setOptionValue("threads", 3)
        highs.addVar(0, 1)
        return highs.run()

    def ours():
        return cost_of(merge_problem(), solve(merge_problem(), {}, Budget()).choice)

    for calls in (ours, theirs, ours), (theirs, ours, theirs):
        with ThreadPoolExecutor(1) as fresh:  # HiGHS keeps a pool for each thread
            answers = {(call, fresh.submit(call).result()) for call in calls}
        assert answers == {(ours, 23), (theirs, highspy.HighsStatus.kOk)}


def test_a_failure_of_highs_is_reported(monkeypatch):
    monkeypatch.setattr(highspy.Highs, "run", lambda _: highspy.HighsStatus.kError)
    solved = solve(merge_problem(), {}, Budget())
    assert (solved.method, solved.bound) == ("solver failure", None)
    assert "Not Set" in solved.failure and cost_of(merge_problem(), solved.choice) == 30


@pytest.mark.parametrize("operands", [[(0,)], [(1,), (0,)]], ids=["itself", "each other"])
def test_a_choice_with_a_cycle_is_refused(operands):
    choice = [Option(c, 1.0, read) for c, read in enumerate(operands)]
    problem = Problem([[x] for x in choice], [0], [False] * len(choice), range(len(choice)))
    with pytest.raises(AssertionError, match="cycle"):
        problem.needed(choice)
