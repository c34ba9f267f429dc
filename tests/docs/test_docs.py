"""Runs the commands in the README and under docs/, and follows their links.

A page's `sh` and `python` blocks run in order, in a folder that has `examples/` and the example as
`model.onnx`. Its Python blocks share one interpreter, and localhost:8000 is a real service.
Words after a fence's language change that: `file=NAME` writes the block to that file, and `skip`
is for what a test cannot run, of which only satura's commands and flags are checked.
"""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
from itertools import pairwise
from pathlib import Path

import onnx
import pytest
import typer
from markdown_it import MarkdownIt

from satura._cli import app
from support.programs import require
from support.servers import Server

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ADDRESS = re.compile(r"(localhost|127\.0\.0\.1):8000")
PROGRAMS = ("cc", "curl")
#: What would reach beyond the test's folder and its own service, or never end.
MUST_BE_SKIPPED = re.compile(
    r"^(docker|make|pip|sudo|satura serve|satura worker)\b|://(?!localhost:8000|127\.0\.0\.1:8000)",
    re.MULTILINE,
)

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def blocks_of(page):
    """Each fenced block as its language, the words after that, its first line's number and text."""
    for token in tokens_of(page):
        if token.type == "fence":
            language, *words = token.info.split() or [""]
            yield language, words, token.map[0] + 2, token.content


def steps_of(page):
    return [
        (language, words, line, text)
        for language, words, line, text in blocks_of(page)
        if "skip" not in words and (words or language in ("sh", "python"))
    ]


def program_for(page, address):
    """Python that does what the page says. Its tracebacks point into the page."""
    lines = ["import pathlib, subprocess", "names = {'__name__': '__main__'}"]
    for language, words, line, written in steps_of(page):
        text = ADDRESS.sub(address, written)
        if words:
            (name,) = re.fullmatch(r"file=(\S+)", " ".join(words)).groups()
            lines.append(f"pathlib.Path({name!r}).write_text({text!r}, 'utf-8')")
        elif language == "sh":
            # A curl that gets an error would otherwise succeed.
            script = f'curl() {{ command curl --fail-with-body --no-progress-meter "$@"; }}\n{text}'
            lines.append(f"subprocess.run(['bash', '-exo', 'pipefail', '-c', {script!r}], check=1)")
        else:
            numbered = "\n" * (line - 1) + text
            lines.append(f"exec(compile({numbered!r}, {str(page)!r}, 'exec'), names)")
    return "\n".join(lines)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """Unlike the usual one it has no key, since the commands in the docs give none."""
    with Server(tmp_path_factory.mktemp("service")) as server:
        yield server


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    example = runpy.run_path(str(ROOT / "examples" / "make_model.py"))["make_model"]()
    onnx.save(example, tmp_path / "model.onnx")
    # The environment that runs the tests stands in for the one that `make` creates.
    (tmp_path / ".venv" / "bin").mkdir(parents=True)
    (tmp_path / ".venv" / "bin" / "activate").touch()
    return tmp_path


@pytest.mark.parametrize("page", [x for x in PAGES if steps_of(x)], ids=lambda page: page.name)
def test_commands_run(page, checkout, request):
    text = "".join(text for *_, text in steps_of(page))
    assert not MUST_BE_SKIPPED.search(text), "open that block with ```sh skip"
    for program in PROGRAMS:
        if re.search(rf"^{program} ", text, re.MULTILINE):
            require(program)
    url = request.getfixturevalue("service").url if ADDRESS.search(text) else ""
    folders = [sysconfig.get_path("scripts"), str(Path(sys.executable).parent), os.environ["PATH"]]
    finished = subprocess.run(
        [sys.executable, "-c", program_for(page, url.removeprefix("http://"))],
        cwd=checkout,
        env=os.environ
        | {
            "PATH": os.pathsep.join(folders),
            "XDG_CACHE_HOME": str(checkout),
            "no_proxy": "127.0.0.1",
        },
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=600,
    )
    assert finished.returncode == 0, finished.stdout.decode(errors="replace")


@every_page
def test_skipped_commands_exist(page):
    skipped = "".join(text for _, words, _, text in blocks_of(page) if "skip" in words)
    for line in re.findall(r"^satura (.*)", skipped.replace("\\\n", " "), re.MULTILINE):
        words, command = shlex.split(line, comments=True), typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {flag for option in command.params for flag in option.opts + option.secondary_opts}
        assert {word.split("=")[0] for word in words if word.startswith("-")} <= known, line


def anchors_of(page):
    headings = (
        text.content for tag, text in pairwise(tokens_of(page)) if tag.type == "heading_open"
    )
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    inline = (child for token in tokens_of(page) for child in token.children or ())
    links = (token.attrGet("href") or token.attrGet("src") for token in inline)
    return [link for link in links if link and "://" not in link]


@every_page
def test_links_lead_somewhere(page):
    for link in links_of(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


def test_readme_lists_every_page():
    readme, *others = PAGES
    assert {f"docs/{page.name}" for page in others} <= set(links_of(readme))
