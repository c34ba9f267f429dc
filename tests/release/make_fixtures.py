"""Writes fixtures/ with the code of the release. From the root of this repository:

    git worktree add ../release bad9390
    PYTHONPATH=../release/src:tests python -m release.make_fixtures

    format-1.tar.xz    models/, results/, targets/ and store/, with no byte changed
    interface.json     the facts of surface.py, and the names that `disable` takes
    language.egg       a use of each name in the rule language

It is an archive because each result has a page of 230 KB, and all of them compress as one. A test
that fails is never a reason to run this again: users have files like these.
"""

import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

import satura
from release import surface
from support.results import TRUE_RULE, model_of
from support.servers import Server

RELEASE = "bad93902df83fa498ecb6493f79d6f323522a72f"
FIXTURES = Path(__file__).resolve().with_name("fixtures")
TARGET = "x86-64-avx2"
OPSETS = '"": 18, "ai.onnx.ml": 3'

GRAPHS = {
    # Enough work to be divided among threads, so that the stored pool runs too.
    "static": """(float[1,8,64,64] x) => (float[1,8,64,64] y, float[1,8,1,1] mean) {
        c = Conv<pads = [1, 1, 1, 1]>(x, filters)  r = Relu(c)  y = Add(r, x)
        mean = GlobalAveragePool(y) }""",
    # Stored code that imports from libm, and can give a fault.
    "lookup": "(int64[3] ids) => (float[3,8] y) { g = Gather(w, ids)  y = Sin(g) }",
    "dynamic": "(float[n,8] x) => (float[n,8] y) { m = MatMul(x, w)  e = Exp(m)  y = Abs(e) }",
    "control-flow": """(float[2,8] x, bool flag, int64 count) => (float[2,8] y) {
        first = If(flag) <
            then_branch = yes () => (float[2,8] a) { a = MatMul(x, w) },
            else_branch = no () => (float[2,8] b) { b = Neg(x) }>
        y = Loop(count, "", first) <
            body = step (int64 i, bool c, float[2,8] v) => (bool d, float[2,8] next) {
                d = Identity(c)  t = Tanh(v)  next = Add(t, x) }> }""",
    "overridable": "(float[2,8] x, float[8,8] w) => (float[2,8] y) { y = MatMul(x, w) }",
    "fallback": """(float[8,8] x) => (float[8,8] y) {
        m = MatMul(x, w)  r = Relu(m)
        i = ai.onnx.ml.Imputer<imputed_value_floats = [0.5], replaced_value_float = 0.0>(r)
        y = Add(i, x) }""",
    "portable": "(float[2,8] x) => (float[2,8] y) { m = MatMul(x, w)  y = Relu(m) }",
}
OPTIONS = {
    "dynamic": {"rules": ["abs.egg"], "disable": ["scale-after-matmul", "attention"]},
    "portable": {"native": False},
}


def make_models():
    random = np.random.default_rng(0)
    weights = {
        "filters": random.normal(0, 0.2, (8, 8, 3, 3)).astype(np.float32),
        "w": random.normal(0, 0.3, (8, 8)).astype(np.float32),
    }
    Path("models").mkdir()
    for name, text in GRAPHS.items():
        used = {key: value for key, value in weights.items() if key in re.findall(r"\w+", text)}
        onnx.save(model_of(f"g {text}", OPSETS, **used), f"models/{name}.onnx")


def make_results():
    Path("abs.egg").write_text(TRUE_RULE)
    for name in GRAPHS:
        result = satura.optimize(f"models/{name}.onnx", target=TARGET, **OPTIONS.get(name, {}))
        assert result.report["verification"]["passed"], name
        result.save(f"results/{name}")


def make_targets():
    """`satura calibrate` writes with this function, but it would describe this machine."""
    from satura.ir.targets import PRESETS, save_target

    zen5 = PRESETS["x86-64-zen5"]
    targets = {
        "avx2": PRESETS[TARGET],
        "znver4": replace(zen5, cpu="znver4"),
        "znver5": zen5,
        "znver5-without-avx512": replace(PRESETS[TARGET], cpu="znver5"),
    }
    Path("targets").mkdir()
    for name, target in targets.items():
        save_target(replace(target, name="host"), f"targets/{name}.json")


def make_store():
    """A job in each state, as a server that is killed leaves them. Gives the server's routes."""
    models = {name: Path(f"models/{name}.onnx").read_bytes() for name in GRAPHS}
    store = Path("store").resolve()
    with Server(Path("server").resolve(), store_url=store, host_target=TARGET, workers=1) as server:
        server.finished(server.submit(models["lookup"]))
        server.finished(server.submit(models["fallback"], {"fallback": False}))
        server.submit(models["overridable"])
        server.freeze_job()
        server.submit(models["dynamic"], {"shapes": {"x": [2, 8]}}, rules={"abs.egg": TRUE_RULE})
        routes = set(surface.routes(server.http))
    states = [json.loads(x.read_text())["state"] for x in store.glob("jobs/*/job.json")]
    assert sorted(states) == ["failed", "queued", "running", "succeeded"], states
    return routes


def language_uses():
    """Rules that never match, since `given` has no rows. Loading them checks names and sorts."""
    from satura.rewrites.helpers.registry import GUARD
    from satura.rewrites.language import public_language

    language = public_language()
    sorts = sorted(language.sorts)
    yield "; Written by make_fixtures.py: each name of the released rule language, with its sorts."
    yield from (f"(relation given-{sort} ({sort}))" for sort in sorts)
    for name, entry in language.names.items():
        for use in entry if isinstance(entry, tuple) else [entry]:
            variables = [f"x{i}" for i in range(len(use.parameters))]
            given = [f"(given-{sort} {x})" for sort, x in zip(use.parameters, variables)]
            facts = " ".join(given or ["(given-bool x)"])
            call, result = f"({' '.join([name, *variables])})", getattr(use, "result", "Tensor")
            if result == GUARD:
                yield f"(rule ({facts} {call}) ((given-bool true)))"
            else:
                yield f"(rule ({facts}) ((given-{result} {call})))"


def interface(routes):
    rules = json.loads(surface.command("rules", "list", "--json"))
    static = Path("results/static")
    facts = {
        "python": surface.python_names(),
        "flags": surface.flags(),
        "settings": surface.settings(),
        "routes": routes,
        "c": surface.c_declarations((static / "model.h").read_text()),
        "folder": surface.saved_folder(static),
        "rules": (rule[key] for rule in rules for key in ("name", "topic", "set")),
    }
    return {part: sorted(set(lines)) for part, lines in facts.items()}


def pack(*folders):
    private = [x.encode() for x in (str(Path.cwd()), str(source()), sys.prefix)]

    def anonymous(entry):
        content = Path(entry.name).read_bytes() if entry.isfile() else b""
        assert not any(path in content for path in private), f"{entry.name} names a local path"
        return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(FIXTURES / "format-1.tar.xz", "w:xz") as archive:
        for folder in folders:
            archive.add(folder, filter=anonymous)


def source():
    return Path(satura.__file__).parents[2]


def main():
    commit = subprocess.check_output(["git", "-C", source(), "rev-parse", "HEAD"], text=True)
    if commit.strip() != RELEASE:
        sys.exit(f"{source()} is not a checkout of {RELEASE}: see {__file__}")
    FIXTURES.mkdir(exist_ok=True)
    # The commands and the server start in other folders, where a relative path would not do.
    os.environ["PYTHONPATH"] = str(source() / "src")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        make_models()
        make_results()
        make_targets()
        facts = interface(make_store())
        pack("models", "results", "targets", "store")
    (FIXTURES / "interface.json").write_text(json.dumps(facts, indent=1) + "\n")
    (FIXTURES / "language.egg").write_text("\n".join(language_uses()) + "\n")


if __name__ == "__main__":
    main()
