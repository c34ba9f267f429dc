"""The e-graph, held by egglog: it merges classes, closes them under congruence, and matches.

Only numbers cross this border. A tensor is the number of its term and an attribute is its place
in a table, so weights and users' text stay outside. A match reports each class by its
representative: its earliest constant term if it has one, or else its earliest term.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from satura.rewrites.engine.database import Database
from satura.rewrites.engine.terms import Terms
from satura.rewrites.helpers.registry import TENSOR
from satura.rewrites.language.declarations import Operator, Relation
from satura.rewrites.language.patterns import Atom, Attribute, Query, attribute_key

#: Subtracted from a constant term's number, so that the least key is the representative.
_CONSTANT_FIRST = 1 << 40

# Rows arrive in `new-` tables, from which the rules of `load` build the e-graph. Matches leave
# through `log-` tables, which the rules of `forget` empty.
_PRELUDE = """
(sort Tensor)
(constructor term (i64) Tensor)
(function representative (Tensor) i64 :merge (min old new))
(ruleset load) (ruleset forget) (ruleset classify)

(relation new-term (i64 i64 i64))
(rule ((new-term t key equal))
      ((union (term t) (term equal)) (set (representative (term t)) key)
       (delete (new-term t key equal)))
      :ruleset load)

(function class (i64) i64 :merge new)
(rule ((= key (representative (term t)))) ((set (class t) key)) :ruleset classify)
"""

Table = Operator | Relation
#: The values of a query's variables, as numbers.
Numbers = tuple[int, ...]


class EGraph:
    """Mirrors a growing set of terms. Use it, and close it, on the thread that made it."""

    def __init__(self, terms: Terms, classes: Sequence[int] = ()) -> None:
        """`classes` are known for the first terms, where congruence may rest on some set aside."""
        self._terms = terms
        self._classes = classes
        self._database = Database()
        self._database.run(_PRELUDE)
        self._loaded_terms = self._loaded_equations = self._loaded_rows = self._recalled = 0
        self._attribute_numbers: dict[tuple[str, Hashable], int] = {}
        self._attributes: list[Any] = []
        self._tables: dict[Table, str] = {}
        #: Each table, and each (table, column, attribute), that has a row.
        self._present: set[Hashable] = set()
        #: The tables of the queries, and the rows that wait until theirs is one of them.
        self._read: set[Table] = set()
        self._unread: dict[Relation, list[Sequence[Any]]] = defaultdict(list)
        self._logs: set[int] = set()
        self._searches = 0
        self._waiting: dict[Query, set[Hashable]] = {}
        self._running: list[Query] = []

    def close(self) -> None:
        self._database.close()

    def search_for(self, queries: Iterable[Query]) -> None:
        """Replaces the queries. The next `new_matches` gives all of their matches."""
        self._searches += 1
        self._database.run(f"(ruleset search-{self._searches})")
        self._waiting = {query: self._needs(query) for query in dict.fromkeys(queries)}
        self._read = {atom.table for query in self._waiting for atom in query.atoms}
        self._running = []

    def new_matches(self, limit: int) -> dict[Query, list[Numbers] | None]:
        """Each query's matches since the last call, sorted. A merge may repeat a match.

        Where they exceed `limit` there is None, and the queries must then be replaced.
        """
        self._load()
        found: dict[Query, list[Numbers]] = {}
        # A query is compiled only once all of its operators occur, which small graphs gain by.
        for query in [q for q, needs in self._waiting.items() if needs <= self._present]:
            del self._waiting[query]
            if query.atoms:
                self._start(query)
            else:
                found[query] = [()]
        report = self._database.run(f"(run search-{self._searches} 1)").report
        counts = {
            self._running[int(name.rpartition("-")[2])]: count
            for name, count in report.num_matches_per_rule.items()
            if count
        }
        if excessive := [query for query, count in counts.items() if count > limit]:
            self._discard(excessive)
        for width in {len(query.sorts) for query in counts}:
            for row in self._database.read(f"log-{width}", width + 2):
                found.setdefault(self._running[row[0]], []).append(row[1:-1])
        self._database.run("(run forget 1)")
        return {query: sorted(rows) for query, rows in found.items()} | dict.fromkeys(excessive)

    def values(self, query: Query, match: Numbers) -> list[Any]:
        """The representatives and the attributes that a match's numbers stand for."""
        nodes, attributes = self._terms.nodes, self._attributes
        return [
            nodes[number % _CONSTANT_FIRST] if sort == TENSOR else attributes[number]
            for sort, number in zip(query.sorts, match)
        ]

    def representatives(self) -> list[int]:
        """For each term, the representative of its class."""
        self._load()
        self._database.run("(run classify 1)")
        return [key % _CONSTANT_FIRST for _, key in sorted(self._database.read("class", 2))]

    def _load(self) -> None:
        terms, first = self._terms, self._loaded_terms
        # Most equations join a new term to a class, which its own row can say.
        joins = {} if first else dict(enumerate(self._classes))
        for equation in terms.equations[self._loaded_equations :]:
            old, new = sorted((equation.left, equation.right))
            if new < len(self._classes) and self._classes[new] == self._classes[old]:
                continue
            if new < first or joins.setdefault(new, old) != old:
                self._database.insert("new-term", (new, self._key(new), old))
        recalled = [(terms.numbers[x], x) for x in terms.recalled[self._recalled :]]
        for term, node in (*recalled, *enumerate(terms.nodes[first:], first)):
            header = [term, self._key(term), joins.get(term, term)]
            if operator := terms.visible_operator(node):
                self._add(operator, header, operator.arguments(node))
            else:
                self._database.insert("new-term", header)
        for row, _ in terms.rows[self._loaded_rows :]:
            self._unread[row.relation].append(row.values)
        for relation in [x for x in self._unread if x in self._read]:
            for values in self._unread.pop(relation):
                self._add(relation, [0], values)
        self._loaded_terms, self._loaded_equations = len(terms.nodes), len(terms.equations)
        self._loaded_rows, self._recalled = len(terms.rows), len(terms.recalled)
        self._database.flush()
        self._database.run("(run load 1)")

    def _add(self, table: Table, row: list[int], values: Sequence[Any]) -> None:
        for column, (sort, value) in enumerate(zip(table.parameters, values)):
            if sort == TENSOR:
                row.append(self._terms.numbers[value])
            else:
                row.append(self._number(sort, value))
                self._present.add((table, column, row[-1]))
        if table not in self._tables:
            self._declare(table)
        self._database.insert(f"new-{self._tables[table]}", row)

    def _key(self, term: int) -> int:
        return term - _CONSTANT_FIRST if self._terms.is_constant(self._terms.nodes[term]) else term

    def _number(self, sort: str, value: Any) -> int:
        key = sort, attribute_key(sort, value)
        number = self._attribute_numbers.setdefault(key, len(self._attributes))
        if number == len(self._attributes):
            self._attributes.append(value)
        return number

    def _declare(self, table: Table) -> None:
        """Declares `table`, and the rule that loads its rows."""
        is_operator = isinstance(table, Operator)
        is_own = type(table) is Operator  # any other name is a user's text
        name = self._tables[table] = table.name if is_own else f"table-{len(self._tables)}"
        self._present.add(table)
        sorts = " ".join(sort if sort == TENSOR else "i64" for sort in table.parameters)
        columns = [f"a{column}" for column in range(len(table.parameters))]
        values = (f"(term {x})" if s == TENSOR else x for x, s in zip(columns, table.parameters))
        actions = f"({name} {' '.join(values)})"
        if is_operator:
            self._database.run(f"(constructor {name} ({sorts}) Tensor)")
            columns = ["t", "key", "equal", *columns]
            actions = f"(union (term t) {actions}) (union (term t) (term equal))"
            actions += " (set (representative (term t)) key)"
        else:
            self._database.run(f"(relation {name} ({sorts}))")
            columns = ["0", *columns]  # a line of a file cannot be empty
        staged = f"(new-{name} {' '.join(columns)})"
        self._database.run(f"(relation new-{name} ({'i64 ' * len(columns)}))")
        self._database.run(f"(rule ({staged}) ({actions} (delete {staged})) :ruleset load)")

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
                facts.append(f"(= w{variable} (representative v{variable}))")
        if (width := len(logged)) not in self._logs:
            self._logs.add(width)
            self._database.run(f"(function log-{width} ({'i64 ' * (width + 1)}) i64 :no-merge)")
            self._database.run(_deleting(width, "query", "forget"))
        number, ruleset = len(self._running), f"search-{self._searches}"
        action = f"(set (log-{width} {number} {' '.join(logged)}) 0)"
        self._database.run(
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

    def _discard(self, queries: Sequence[Query]) -> None:
        """Deletes these queries' matches unread."""
        ruleset = f"discard-{self._searches}"
        self._database.run(f"(ruleset {ruleset})")
        for query in queries:
            self._database.run(_deleting(len(query.sorts), self._running.index(query), ruleset))
        self._database.run(f"(run {ruleset} 1)")


def _deleting(width: int, query: int | str, ruleset: str) -> str:
    """A rule that deletes the logged matches of a query: a number, or a variable for all."""
    row = f"(log-{width} {query} {' '.join(f'v{at}' for at in range(width))})"
    return f"(rule ((= 0 {row})) ((delete {row})) :ruleset {ruleset})"
