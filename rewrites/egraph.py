"""The e-graph, held by egglog: it merges classes, closes them under congruence, and matches.

Only numbers cross this border. A tensor is the number of its term and an attribute is its place
in a table, so weights and users' text stay outside. A match reports each class by its witness: its
earliest constant term if it has one, or else its earliest term.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from satura.rewrites.helpers.registry import TENSOR
from satura.rewrites.language import Operator, Relation
from satura.rewrites.patterns import Atom, Attribute, Query, attribute_key
from satura.rewrites.terms import Terms

#: Subtracted from a constant term's number, so that the least key is the witness.
_CONSTANT_FIRST = 1 << 40
#: egglog 13 parses a text in time quadratic in its length.
_COMMANDS_PER_TEXT = 24
_NUMBER = re.compile(r"(?<= )-?\d+")

# A command costs 20 us and a rule's match 2 us, so data arrives as rows of numbers, one command
# each, and the rules of `load` build the e-nodes.
_PRELUDE = """
(sort Tensor)
(constructor term (i64) Tensor)
(function witness (Tensor) i64 :merge (min old new))
(ruleset load)
(ruleset forget)
(relation new-term (i64 i64 i64))
(rule ((new-term t key other))
      ((union (term t) (term other)) (set (witness (term t)) key) (delete (new-term t key other)))
      :ruleset load)
"""

Table = Operator | Relation


class EGraph:
    """Mirrors a growing set of terms. Use it, and close it, on the thread that made it."""

    def __init__(self, terms: Terms) -> None:
        # Importing egglog 13 starts its thread pool, after which a forked process would hang.
        from egglog import bindings

        self._terms = terms
        self._egglog = bindings.EGraph()
        self._pending: list[str] = [_PRELUDE]
        self._loaded_terms = self._loaded_equations = self._loaded_rows = 0
        self._attribute_numbers: dict[tuple[str, Hashable], int] = {}
        self._attributes: list[Any] = []
        self._tables: dict[Table, str] = {}
        #: Each table, and each (table, column, attribute), that has a row.
        self._present: set[Hashable] = set()
        self._logs: set[int] = set()
        self._searches = 0
        self._waiting: dict[Query, set[Hashable]] = {}
        self._running: list[Query] = []

    def close(self) -> None:
        del self._egglog

    def search_for(self, queries: Iterable[Query]) -> None:
        """Replaces the queries. The next `new_matches` gives all of their matches."""
        self._searches += 1
        self._pending.append(f"(ruleset search-{self._searches})")
        self._waiting = {query: self._needs(query) for query in queries}
        self._running = []

    def new_matches(self, limit: int) -> dict[Query, list[tuple[int, ...]] | None]:
        """Each query's matches since the last call, sorted; None where they exceed `limit`.

        A match may be repeated after its classes were merged.
        """
        self._load()
        found: dict[Query, list[tuple[int, ...]] | None] = {}
        # A query is compiled only once all of its operators occur, which small graphs gain by.
        for query in [q for q, needs in self._waiting.items() if needs <= self._present]:
            del self._waiting[query]
            if query.atoms:
                self._start(query)
            else:
                found[query] = [()]
        report = self._run(f"(run search-{self._searches} 1)").report
        for name, count in report.num_matches_per_rule.items():
            if count:
                query = self._running[int(name.rpartition("-")[2])]
                found[query] = None if count > limit else []
        if any(matches is None for matches in found.values()):
            self._discard([query for query, matches in found.items() if matches is None])
        for width in sorted({len(query.sorts) for query in found if query.atoms}):
            for number, *values in self._read_log(width):
                matches = found[self._running[number]]
                assert matches is not None
                matches.append(tuple(values))
        self._pending.append("(run forget 1)")
        return {query: matches and sorted(matches) for query, matches in found.items()}

    def values(self, query: Query, match: Sequence[int]) -> list[Any]:
        """The witnesses and the attributes that a match's numbers stand for."""
        nodes, attributes = self._terms.nodes, self._attributes
        return [
            nodes[number % _CONSTANT_FIRST] if sort == TENSOR else attributes[number]
            for sort, number in zip(query.sorts, match)
        ]

    def witnesses(self) -> list[int]:
        """For each term, the witness of its class."""
        self._load()
        self._run("(print-size term)")
        tables, number = self._egglog.freeze().functions, self._egglog.value_to_i64
        keys = {row.inputs[0]: number(row.output) for row in tables["witness"].rows}
        result = [0] * self._loaded_terms
        for row in tables["term"].rows:
            result[number(row.inputs[0])] = keys[row.output] % _CONSTANT_FIRST
        return result

    def _load(self) -> None:
        terms, first = self._terms, self._loaded_terms
        # Most equations join a new term to a class, which its own command can do.
        joins: dict[int, int] = {}
        for equation in terms.equations[self._loaded_equations :]:
            old, new = sorted((equation.left, equation.right))
            if new < first or joins.setdefault(new, old) != old:
                self._pending.append(f"(new-term {new} {self._key(new)} {old})")
        for term in range(first, len(terms.nodes)):
            node, header = terms.nodes[term], f"{term} {self._key(term)} {joins.get(term, term)}"
            if operator := terms.visible_operator(node):
                self._add(operator, header, operator.arguments(node))
            else:
                self._pending.append(f"(new-term {header})")
        for row, _ in terms.rows[self._loaded_rows :]:
            self._add(row.relation, "", row.values)
        self._loaded_terms, self._loaded_equations = len(terms.nodes), len(terms.equations)
        self._loaded_rows = len(terms.rows)
        self._pending.append("(run load 1)")

    def _add(self, table: Table, header: str, values: Sequence[Any]) -> None:
        numbers = []
        self._present.add(table)
        for column, (sort, value) in enumerate(zip(table.parameters, values)):
            if sort == TENSOR:
                numbers.append(self._terms.numbers[value])
            else:
                numbers.append(self._number(sort, value))
                self._present.add((table, column, numbers[-1]))
        name = self._table(table)
        self._pending.append(f"(new-{name} {header} {' '.join(map(str, numbers))})")

    def _key(self, term: int) -> int:
        return term - _CONSTANT_FIRST if self._terms.is_constant(self._terms.nodes[term]) else term

    def _number(self, sort: str, value: Any) -> int:
        key = sort, attribute_key(sort, value)
        number = self._attribute_numbers.setdefault(key, len(self._attributes))
        if number == len(self._attributes):
            self._attributes.append(value)
        return number

    def _table(self, table: Table) -> str:
        """The name of `table` in egglog, where it is declared on first use."""
        if table in self._tables:
            return self._tables[table]
        is_operator = isinstance(table, Operator)
        name = self._tables[table] = table.name if is_operator else f"table-{len(self._tables)}"
        sorts = " ".join(sort if sort == TENSOR else "i64" for sort in table.parameters)
        columns = [f"a{column}" for column in range(len(table.parameters))]
        values = (f"(term {x})" if s == TENSOR else x for x, s in zip(columns, table.parameters))
        actions = f"({name} {' '.join(values)})"
        if is_operator:
            self._pending.append(f"(constructor {name} ({sorts}) Tensor)")
            columns = ["t", "key", "other", *columns]
            actions = f"(union (term t) {actions}) (union (term t) (term other))"
            actions += " (set (witness (term t)) key)"
        else:
            self._pending.append(f"(relation {name} ({sorts}))")
        staged = f"(new-{name} {' '.join(columns)})"
        self._pending.append(f"(relation new-{name} ({'i64 ' * len(columns)}))")
        self._pending.append(f"(rule ({staged}) ({actions} (delete {staged})) :ruleset load)")
        return name

    def _needs(self, query: Query) -> set[Hashable]:
        needs: set[Hashable] = {atom.table for atom in query.atoms}
        for atom in query.atoms:
            for column, argument in enumerate(atom.arguments):
                if isinstance(argument, Attribute):
                    needs.add((atom.table, column, self._number(argument.sort, argument.value)))
        return needs

    def _start(self, query: Query) -> None:
        """Adds a rule that logs the matches of `query`."""
        facts, logged = list(map(self._fact, query.atoms)), []
        for variable, sort in enumerate(query.sorts):
            logged.append(f"w{variable}" if sort == TENSOR else f"v{variable}")
            if sort == TENSOR:
                facts.append(f"(= w{variable} (witness v{variable}))")
        number, ruleset = len(self._running), f"search-{self._searches}"
        action = f"(set ({self._log(len(logged))} {number} {' '.join(logged)}) 0)"
        self._pending.append(
            f'(rule ({" ".join(facts)}) ({action}) :ruleset {ruleset} :name "{ruleset}-{number}")'
        )
        self._running.append(query)

    def _fact(self, atom: Atom) -> str:
        arguments = (
            f"v{x}" if isinstance(x, int) else str(self._number(x.sort, x.value))
            for x in atom.arguments
        )
        call = f"({self._tables[atom.table]} {' '.join(arguments)})"
        return call if atom.result is None else f"(= v{atom.result} {call})"

    def _log(self, width: int) -> str:
        """The table of matches that have `width` variables."""
        if width not in self._logs:
            self._logs.add(width)
            row = _log_row(width, "query")
            self._pending.append(f"(function log-{width} ({'i64 ' * (width + 1)}) i64 :no-merge)")
            self._pending.append(f"(rule ((= 0 {row})) ((delete {row})) :ruleset forget)")
        return f"log-{width}"

    def _discard(self, queries: Sequence[Query]) -> None:
        """Deletes these queries' matches unread."""
        ruleset = f"discard-{self._searches}"
        self._pending.append(f"(ruleset {ruleset})")
        for query in queries:
            row = _log_row(len(query.sorts), str(self._running.index(query)))
            self._pending.append(f"(rule ((= 0 {row})) ((delete {row})) :ruleset {ruleset})")
        self._pending.append(f"(run {ruleset} 1)")

    def _read_log(self, width: int) -> Iterable[tuple[int, ...]]:
        # Printing reads one table; freezing would copy the whole e-graph in every iteration.
        text = str(self._run(f"(print-function log-{width} {_CONSTANT_FIRST})"))
        numbers = map(int, _NUMBER.findall(text))
        return (row[:-1] for row in zip(*[numbers] * (width + 2)))

    def _run(self, command: str) -> Any:
        """Runs the pending commands and then `command`, and gives the output of that."""
        commands, self._pending = [*self._pending, command], []
        for start in range(0, len(commands), _COMMANDS_PER_TEXT):
            text = "\n".join(commands[start : start + _COMMANDS_PER_TEXT])
            outputs = self._egglog.run_program(*self._egglog.parse_program(text))
        return outputs[-1]


def _log_row(width: int, query: str) -> str:
    return f"(log-{width} {query} {' '.join(f'v{at}' for at in range(width))})"
