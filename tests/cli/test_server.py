"""`satura optimize --server`, against a real service."""

import gc
import json
import signal
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import satura
from satura._cli import main
from support.results import TRUE_RULE, assert_runs_as, model_of
from support.servers import KEY, PATIENCE_SECONDS, free_port, is_running, wait_until

X = np.float32([[1, 2, 3], [4, 5, 6]])


def small(shift=0):
    return model_of(
        "g (float[n, 3] file) => (float[n, 3] y) { s = Add (file, w) e = Exp (s) y = Abs (e) }",
        w=np.float32([1, 2, 3]) + shift,
    )


@pytest.fixture
def command(service, capsys, tmp_path, monkeypatch):
    """Optimizes on the service, in a folder with small.onnx, and gives what was printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SATURA_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "*")
    onnx.save(small(), "small.onnx")

    def run(line, status=0):
        with pytest.raises(SystemExit) as exit:
            main(["optimize", "--server", service.url, "-o", "out", "--no-measure", *line.split()])
        printed = capsys.readouterr()
        assert exit.value.code == status, printed
        return printed

    return run


def test_a_job_with_weights_rules_and_samples_is_saved(command):
    Path("modèle/weights").mkdir(parents=True)
    external = {"save_as_external_data": True, "location": "weights/0.bin", "size_threshold": 0}
    onnx.save(small(), "modèle/réseau.onnx", **external)
    Path("mine.egg").write_text(TRUE_RULE, "utf-16")
    np.save("x.npy", X)
    line = "modèle/réseau.onnx --rules mine.egg --input file=x.npy --math strict"
    printed = command(line)
    assert printed.err.startswith("upload...\n") and printed.err.endswith("download...\n")
    assert "Verification: passed" in printed.out and "Saved to out: " in printed.out

    result = satura.load("out")
    assert_runs_as(result.session(), small(), file=X)
    report = result.report
    assert (report["model_file"], report["options"]["math"]) == ("réseau.onnx", "strict")
    assert report["rules"]["my-abs"]["used"]
    assert report["native"]["shapes"] == {"file": [2, 3]}
    listed = json.loads(Path("out/satura.json").read_text())["artifacts"]
    assert {x.name for x in Path("out").iterdir()} == {*listed, "satura.json"}

    again = command(f"{line} --json")  # which finds the stored result
    assert json.loads(again.out) == report
    assert again.err == "upload...\ndownload...\n"


def test_errors_name_what_the_command_line_gave(command, service):
    Path("bad.onnx").write_text("notes")
    Path("mine").mkdir()
    Path("mine/bad.egg").write_text("\n(rewrite (Nothing x) x)")
    np.savez("other.npz", other=X)
    custom = "g (float[2] x) => (float[2] y) { y = com.microsoft.SampleOp (x) }"
    onnx.save(model_of(custom, '"": 18, "com.microsoft": 1'), "custom.onnx")
    onnx.save(small(), "apart.onnx", save_as_external_data=True, location="w", size_threshold=0)
    Path("w").unlink()
    for line, message in {
        "none.onnx": "cannot send 'none.onnx'",
        "bad.onnx": "'bad.onnx' is not an ONNX model",
        "apart.onnx": "'w', which is missing",
        "custom.onnx --no-fallback": "(SampleOp) has no native code",
        "small.onnx --rules mine": "error: mine/bad.egg:2:",
        "small.onnx --input other.npz": "error: sample 1 of --input: ",
        "small.onnx --tune": "cannot go with --server",
        "small.onnx --target nowhere": "target 'nowhere' is not",
        "small.onnx --api-key wrong": "SATURA_API_KEY",
        "small.onnx --api-key clé": "a character that a header cannot hold",
        "small.onnx --server ftp://127.0.0.1": "--server takes a URL",
        f"small.onnx --server {service.url}/elsewhere": "is not the address of a satura service",
        f"small.onnx --server 127.0.0.1:{free_port()}": "no answer from http://127.0.0.1:",
    }.items():
        assert message in command(line, status=1).err
    assert not Path("out").exists()


@pytest.mark.parametrize("is_shared", [False, True])
def test_an_interrupt_withdraws_only_this_request(command, service, is_shared):
    model = small(shift=1 + is_shared)
    onnx.save(model, "own.onnx")
    line = f"optimize own.onnx -o out --target server --server {service.url}".split()
    with subprocess.Popen([sys.executable, "-m", "satura", *line], stderr=subprocess.PIPE) as run:
        child = service.freeze_job()
        assert run.stderr.readline() == b"upload...\n" and run.stderr.readline()
        job_id = [x for x in service.log() if x["message"] == "Job accepted"][-1]["job"]
        if is_shared:
            assert service.submit(model) == job_id
        run.send_signal(signal.SIGINT)
        assert run.wait(PATIENCE_SECONDS) == 130
    if is_shared:
        child.resume()
        assert service.finished(job_id)["state"] == "succeeded"
    else:
        wait_until(lambda: not is_running(child), "the job's process to end")
        assert service.http.get(f"/jobs/{job_id}").status_code == 404


def test_an_archive_is_loaded_and_leaves_nothing(service, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(dir=tmp_path))
    job = service.optimize(small(), {"measure": False}).json()
    path, content = tmp_path / "result.zip", service.http.get(job["archive"]).content
    path.write_bytes(content)
    result = satura.load(path)
    assert result.report == job["report"]
    assert [x.op_type for x in result.onnx.graph.node] == ["Add", "Exp", "Abs"]
    names, session = result.save(tmp_path / "saved"), result.session()
    del result
    gc.collect()
    assert_runs_as(session, small(), file=X)

    def zipped(names):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name in names:
                archive.write(tmp_path / "saved" / name, f"saved/{name}")
        return path

    assert_runs_as(satura.load(zipped(names)).session(), small(), file=X)
    with pytest.raises(satura.LoadError, match=r"result\.zip.*weights\.bin|weights\.bin.*result"):
        satura.load(zipped(set(names) - {"weights.bin"}))
    with pytest.raises(satura.LoadError, match="holds no saved result"):
        satura.load(zipped(["model.onnx"]))
    for damaged in content[:-100], content[:200] + bytes(50) + content[250:]:
        path.write_bytes(damaged)
        with pytest.raises(satura.LoadError, match=r"result\.zip is damaged"):
            satura.load(path)
    gc.collect()
    assert not list(Path(tempfile.tempdir).iterdir())
