"""The disk cache of `satura.InferenceSession`."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import satura
from satura._api.inference import compiling, keys
from satura._api.inference.cache import Cache
from support.results import TRUE_RULE, model_of
from support.stores import altered

X = np.float32([1, 2, 3, 4])
PROGRAM = """
import sys, numpy, satura
session = satura.InferenceSession(sys.argv[1])
assert session.run(None, {"x": numpy.ones(4, "f")})[0].tolist() == [3] * 4
print(*{"egglog", "llvmlite", "onnx", "pydantic"}.intersection(sys.modules))
"""


def scaling(factor):
    text = "g (float[4] x) => (float[4] y) { y = Mul(x, w) }"
    return model_of(text, w=np.full(4, factor, np.float32))


def factor_of(model, **options):
    return (satura.InferenceSession(model, **options).run(None, {"x": X})[0] / X).mean()


def entries(cache):
    return {x for x in cache.iterdir() if x.is_dir() and x.name != "locks"}


def save_with_data(factor, path):
    (path.parent / "w.bin").unlink(missing_ok=True)
    settings = {"location": "w.bin", "size_threshold": 0}
    onnx.save(scaling(factor), path, save_as_external_data=True, **settings)


@pytest.fixture
def compilations(monkeypatch):
    calls, optimize = [], compiling.optimize
    monkeypatch.setattr(compiling, "optimize", lambda *a, **k: calls.append(1) or optimize(*a, **k))
    return calls


def test_of_several_processes_one_compiles_and_the_others_need_no_compiler(tmp_path):
    save_with_data(3, path := tmp_path / "model.onnx")
    command = [sys.executable, "-c", PROGRAM, path]
    with ThreadPoolExecutor() as threads:
        imported = list(threads.map(subprocess.check_output, [command] * 3))
    assert sum(b"llvmlite" in x for x in imported) == 1
    assert subprocess.check_output(command).split() == []


def test_the_key_is_the_content_and_not_the_name(tmp_path, compilations):
    onnx.save(scaling(2), path := tmp_path / "a.onnx")
    assert factor_of(path) == factor_of(path.rename(tmp_path / "b.onnx")) == 2
    assert factor_of(scaling(2)) == 2 and len(compilations) == 1
    onnx.save(scaling(3), tmp_path / "b.onnx")
    assert factor_of(tmp_path / "b.onnx") == 3


def test_every_piece_of_a_large_file_counts(tmp_path):
    data = bytes(5 << 20)
    variants = [data, data + b"\0", *(data[:at] + b"x" + data[at + 1 :] for at in (0, 3 << 20))]
    assert len(set(map(keys.content_hash, variants))) == len(variants)
    (tmp_path / "file").write_bytes(variants[-1])
    assert keys.content_hash(tmp_path / "file") == keys.content_hash(variants[-1])


def test_external_data_is_part_of_the_key(tmp_path, cache, compilations):
    save_with_data(2, path := tmp_path / "model.onnx")
    first = path.read_bytes()
    assert factor_of(path) == 2
    save_with_data(3, path)
    assert path.read_bytes() == first and factor_of(path) == 3
    for wrong in "[]", '["gone"]', "[1]", "{":
        (note,) = cache.glob("*.json")
        note.write_text(wrong)
        assert factor_of(path) == 3
    assert len(compilations) == 2


def test_options_rules_samples_target_and_version_are_part_of_the_key(tmp_path, monkeypatch):
    def key(**options):
        return keys.entry_key(b"", "", [], options)

    (rules := tmp_path / "mine.egg").write_text(TRUE_RULE)
    found = [key(), key(math="fast"), key(target="aarch64-neon"), key(rules=tmp_path)]
    found += [key(sample_inputs={"x": x}) for x in (X, X + 1, X.reshape(2, 2), X.view(np.int32))]
    rules.write_text(TRUE_RULE + "; edited")
    found.append(key(rules=[tmp_path]))
    assert key(target="host", rules=()) == found[0]
    monkeypatch.setattr(keys, "fingerprint", lambda: "another release")
    assert len({*found, key()}) == len(found) + 1


def test_rules_from_an_iterator_are_applied_and_found_again(tmp_path, cache):
    (tmp_path / "mine.egg").write_text(TRUE_RULE)
    for _ in range(2):
        options = {"rules": tmp_path.glob("*.egg"), "disable": iter(["conv-winograd"])}
        report = satura.InferenceSession(scaling(2), **options).report
        assert [x["file"] for x in report["rules"].values() if x["file"]] == ["mine.egg"]
    assert len(list(cache.glob("*/session.txt"))) == 1


def test_a_file_that_changes_during_compilation_is_not_kept(tmp_path, cache, monkeypatch):
    onnx.save(scaling(2), path := tmp_path / "model.onnx")
    optimize = compiling.optimize

    def late(*arguments, **options):
        onnx.save(scaling(3), path)
        return optimize(*arguments, **options)

    monkeypatch.setattr(compiling, "optimize", late)
    assert factor_of(path) == 3 and not entries(cache)


def test_any_damage_is_repaired(cache, compilations):
    factor_of(scaling(2))
    (entry,) = entries(cache)
    files = sorted(entry.iterdir())
    for file in files:
        data = altered(file.read_bytes())
        file.unlink()
        file.write_bytes(data)
        assert factor_of(scaling(2)) == 2
    files[0].unlink()
    assert factor_of(scaling(2)) == factor_of(scaling(2)) == 2
    assert len(compilations) == len(files) + 2


def test_a_refusal_is_remembered(compilations):
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="declares no rank"):
            satura.InferenceSession(model_of("g (float[] x) => (float[] y) { y = Abs(x) }"))
    assert len(compilations) == 1


def test_the_least_recently_used_are_evicted_and_nothing_else(tmp_path):
    cache, (a, b, c, d) = Cache(tmp_path, 250), (x * 64 for x in "abcd")
    (tmp_path / "notes.txt").write_bytes(bytes(1000))
    (tmp_path / f"{d}.partial").mkdir()
    for key in a, b:
        cache.write_entry(key, lambda folder: (folder / "x").write_bytes(bytes(100)))
    for age, name in enumerate([f"{d}.partial", a, b]):
        os.utime(tmp_path / name, (age, age))
    cache.entry(a)
    cache.write_entry(c, lambda folder: (folder / "x").write_bytes(bytes(100)))
    assert {x.name for x in tmp_path.iterdir()} == {a, c, "notes.txt"}


def test_a_session_outlives_its_entry(cache, monkeypatch):
    session = satura.InferenceSession(scaling(2))
    (first,) = entries(cache)
    size = sum(x.stat().st_size for x in first.iterdir())
    monkeypatch.setenv("SATURA_CACHE_SIZE", f"{1.5 * size / 1024:.1f} KiB")
    assert factor_of(scaling(3)) == 3 and not first.exists()
    assert session.run(None, {"x": X})[0].tolist() == (2 * X).tolist()


def test_a_cache_that_cannot_be_used_costs_only_time(tmp_path, cache, monkeypatch, caplog):
    (tmp_path / "file").touch()
    assert factor_of(scaling(2), cache_dir=tmp_path / "file") == 2 and "not used" in caplog.text
    monkeypatch.setenv("SATURA_CACHE_SIZE", "1kB")
    assert factor_of(scaling(2)) == 2 and "more than SATURA_CACHE_SIZE" in caplog.text
    cache.chmod(0o777)
    assert Cache.configured(None) is None and "other users" in caplog.text
    assert not entries(cache)


def test_the_size_can_turn_it_off_and_is_checked(cache, monkeypatch):
    monkeypatch.setenv("SATURA_CACHE_SIZE", "0")
    assert factor_of(scaling(2)) == 2 and not cache.exists()
    monkeypatch.setenv("SATURA_CACHE_SIZE", "lots")
    with pytest.raises(satura.OptionError, match="SATURA_CACHE_SIZE"):
        satura.InferenceSession(scaling(2))
