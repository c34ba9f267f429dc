"""A connection to egglog that moves rows of numbers in and out in bulk."""

from __future__ import annotations

import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

_NUMBER = re.compile(r"(?<= )-?\d+")
_ALL_ROWS = 1 << 40


class Database:
    """Use it, and close it, on the thread that made it."""

    def __init__(self) -> None:
        from egglog import bindings  # importing it starts threads, which a forked child would lack

        self._egglog = bindings.EGraph()
        # A row costs 25 us as a command, and 1 us as a line of a file.
        self._file = tempfile.NamedTemporaryFile("w", prefix="satura-", suffix=".tsv")  # noqa: SIM115
        self._rows: dict[str, list[str]] = defaultdict(list)

    def close(self) -> None:
        del self._egglog
        self._file.close()

    def run(self, commands: str) -> Any:
        """The output of the last of `commands`. egglog 13 is slow to parse a long text."""
        outputs = self._egglog.run_program(*self._egglog.parse_program(commands))
        return outputs[-1] if outputs else None

    def insert(self, table: str, row: Sequence[int]) -> None:
        """Takes effect at the next `flush`."""
        self._rows[table].append("\t".join(map(str, row)))

    def flush(self) -> None:
        for table, lines in self._rows.items():
            self._file.seek(0)
            self._file.write("\n".join(lines))
            self._file.truncate()
            self._file.flush()
            self.run(f"(input {table} {json.dumps(self._file.name, ensure_ascii=False)})")
        self._rows.clear()

    def read(self, function: str, columns: int) -> Iterator[tuple[int, ...]]:
        """The rows of a function over i64, each ending in its result."""
        # Printing reads one table, where freezing would copy them all.
        text = str(self.run(f"(print-function {function} {_ALL_ROWS})"))
        return zip(*[map(int, _NUMBER.findall(text))] * columns)
