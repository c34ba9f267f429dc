"""Reads rule text into expressions that know where they were written."""

from __future__ import annotations

import difflib
import io
import itertools
import json
import logging
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from satura.ir.errors import RuleError

MAX_FILE_BYTES = 1 << 20
MAX_DEPTH = 48

#: For a file without a BOM, in this order. Latin-1 accepts any bytes, so the decoder never goes on
#: to guess with whichever detector happens to be installed.
_ENCODINGS = ("utf-8", "cp1252", "latin-1")
# The decoder warns of replaced characters when a file is merely empty.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())

_TOKEN = re.compile(r';[^\n]*|[()]|"(?:\\.|[^"\\\n])*"|"|[^\s();"]+')
_INTEGER = re.compile(r"[-+]?[0-9]+")
_FLOAT = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|-?inf|NaN")


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    text: str


@dataclass(frozen=True, eq=False, slots=True)
class Expr:
    source: Source
    offset: int

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.offset) + 1

    @property
    def location(self) -> str:
        column = self.offset - self.source.text.rfind("\n", 0, self.offset)
        return f"{self.source.name}:{self.line}:{column}"

    def error(self, message: str) -> RuleError:
        return RuleError(f"{self.location}: {message}")


@dataclass(frozen=True, eq=False, slots=True)
class Name(Expr):
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, eq=False, slots=True)
class Literal(Expr):
    value: bool | int | float | str

    def __str__(self) -> str:
        return json.dumps(self.value).replace("Infinity", "inf")


@dataclass(frozen=True, eq=False, slots=True)
class Form(Expr):
    """A list in parentheses."""

    items: tuple[Expr, ...]

    @property
    def head(self) -> str:
        """The name that the form begins with, or the empty string."""
        first = self.items[0] if self.items else None
        return first.text if isinstance(first, Name) else ""

    @property
    def arguments(self) -> tuple[Expr, ...]:
        return self.items[1:]

    def exactly(self, count: int) -> tuple[Expr, ...]:
        """The arguments, of which there must be `count`."""
        if len(self.items) - 1 != count:
            noun = "argument" if count == 1 else "arguments"
            raise self.error(f"{self.head} takes {count} {noun}, not {len(self.items) - 1}")
        return self.items[1:]

    def __str__(self) -> str:
        return f"({' '.join(map(str, self.items))})"


def as_form(expr: Expr, wanted: str) -> Form:
    if not isinstance(expr, Form):
        raise expr.error(f"expected {wanted} in parentheses, found {expr}")
    return expr


def as_text(expr: Expr) -> str:
    """A name, whether or not it is quoted."""
    if isinstance(expr, Name):
        return expr.text
    if isinstance(expr, Literal) and isinstance(expr.value, str):
        return expr.value
    raise expr.error(f"expected a name, found {expr}")


def is_keyword(expr: Expr) -> bool:
    return isinstance(expr, Name) and expr.text.startswith(":")


def split_at_keyword(items: Sequence[Expr]) -> tuple[Sequence[Expr], Sequence[Expr]]:
    """The items before the first keyword, and the rest."""
    count = next((at for at, x in enumerate(items) if is_keyword(x)), len(items))
    return items[:count], items[count:]


def read_options(items: Sequence[Expr], allowed: Collection[str] | None = None) -> dict[str, Expr]:
    """Pairs such as `:name "x"`. Without `allowed`, any keyword will do."""
    options: dict[str, Expr] = {}
    for key, value in itertools.zip_longest(items[::2], items[1::2]):
        if allowed is None and not is_keyword(key):
            raise key.error(f"expected an attribute such as :axis, found {key}")
        if allowed is not None and str(key) not in allowed:
            raise key.error(f"expected one of {', '.join(sorted(allowed))}, found {key}")
        if str(key) in options or value is None:
            raise key.error(f"{key} takes one value, once")
        options[str(key)] = value
    return options


def walk(expr: Expr) -> Iterator[Expr]:
    """`expr` and all that is inside it."""
    yield expr
    for item in expr.items if isinstance(expr, Form) else ():
        yield from walk(item)


def read_file(path: Path) -> Source:
    """The text of a user's rule file, however it was saved."""
    from bs4 import UnicodeDammit  # slow to import, and most jobs have only the built-in rules

    name = str(path)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise RuleError(f"cannot read the rule file {name}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise RuleError(f"{name}: a rule file may hold at most {MAX_FILE_BYTES} bytes")
    text = UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup
    if text is None or "\0" in text:
        raise RuleError(f"{name}: this is not a text file; save rules as UTF-8")
    return Source(name, io.StringIO(text, newline=None).read())


def parse(source: Source) -> list[Form]:
    """The top-level forms of `source`."""
    items: list[Expr] = []
    open_forms: list[tuple[int, list[Expr]]] = []
    for match in _TOKEN.finditer(source.text):
        token, offset = match.group(), match.start()
        if token == "(":
            if len(open_forms) == MAX_DEPTH:
                raise Expr(source, offset).error(f"forms may nest at most {MAX_DEPTH} deep")
            open_forms.append((offset, items))
            items = []
        elif token == ")":
            if not open_forms:
                raise Expr(source, offset).error("this ) closes nothing")
            start, outer = open_forms.pop()
            outer.append(Form(source, start, tuple(items)))
            items = outer
        elif token[0] != ";":
            items.append(_atom(token, source, offset))
    if open_forms:
        raise Expr(source, open_forms[0][0]).error("this ( is never closed")
    return [as_form(item, "a command") for item in items]


def _atom(token: str, source: Source, offset: int) -> Expr:
    if token[0] == '"':
        try:
            return Literal(source, offset, json.loads(token, strict=False))
        except ValueError:
            raise Expr(source, offset).error("this string is unclosed or badly escaped") from None
    if token in ("true", "false"):
        return Literal(source, offset, token == "true")
    if _INTEGER.fullmatch(token):
        if len(token) > 20 or not -(2**63) <= int(token) < 2**63:
            raise Expr(source, offset).error("this number does not fit i64")
        return Literal(source, offset, int(token))
    if len(token) < 400 and _FLOAT.fullmatch(token):
        return Literal(source, offset, float(token))
    return Name(source, offset, token)


def suggestion(name: str, known: Iterable[str], cutoff: float = 0.7) -> str:
    by_case = {other.lower(): other for other in sorted(known)}
    close = difflib.get_close_matches(name[:100].lower(), by_case, n=1, cutoff=cutoff)
    return f"; did you mean {by_case[close[0]]}?" if close else ""
