"""Host detection, presets, target files and calibration."""

import dataclasses
import json
import os

import llvmlite.binding as llvm
import pytest

from satura._cli.backends.calibration import calibrate
from satura.ir.errors import OptionError
from satura.ir.target import host
from satura.ir.target.features import FEATURES
from satura.ir.target.files import resolve_target, save_target, target_to_json
from satura.ir.target.presets import PRESETS

AVX2 = PRESETS["x86-64-avx2"]


def test_the_host_has_the_features_that_llvm_finds():
    found = llvm.get_host_cpu_features()
    expected = {name for name in FEATURES[host.architecture()] if found.get(name)}
    assert resolve_target("host").features == expected


@pytest.mark.parametrize("name", ["host", *PRESETS])
def test_a_target_survives_its_file(tmp_path, name):
    save_target(resolve_target(name), tmp_path / "cpu.json")
    assert resolve_target(tmp_path / "cpu.json") == resolve_target(name)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_may_be_saved_by_a_windows_editor(tmp_path, encoding):
    text = json.dumps(target_to_json(AVX2), indent=1)
    (tmp_path / "cpu.json").write_text(text, encoding, newline="\r\n")
    assert resolve_target(str(tmp_path / "cpu.json")) == AVX2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "version 3"),
        ({"cores": None}, "'cores' is missing"),
        ({"ghz": 3}, "'ghz' is unknown"),
        ({"cores": 0}, "'cores' must be a positive integer"),
        ({"cores": True}, "'cores' must be a positive integer"),
        ({"cores": 100000}, "'cores' must be at most 1024"),
        ({"gflops": float("nan")}, "'gflops' must be a positive number"),
        ({"vector_bytes": 48}, "'vector_bytes' must be"),
        ({"features": "avx2"}, "'features' must be a list"),
        ({"features": ["neon"]}, "'neon' is not one of"),
        ({"features": ["avx512f"]}, "'avx512f' needs 'avx2'"),
        ({"cpu": 'x" }'}, "not the name of a CPU"),
        ({"triple": "wasm32"}, "no native code for 'wasm32'"),
    ],
)
def test_a_bad_field_is_named(tmp_path, change, message):
    data = {k: v for k, v in (target_to_json(AVX2) | change).items() if v is not None}
    (tmp_path / "cpu.json").write_text(json.dumps(data))
    with pytest.raises(OptionError, match=f"cpu.json.*{message}"):
        resolve_target(tmp_path / "cpu.json")


@pytest.mark.parametrize("contents", [b"", b"\xff\x00\x01", b"[1]", b"[" * 60000])
def test_a_file_of_another_kind_is_refused(tmp_path, contents):
    (tmp_path / "cpu.json").write_bytes(contents)
    with pytest.raises(OptionError, match="JSON"):
        resolve_target(tmp_path / "cpu.json")


def test_an_unknown_name_lists_the_presets():
    with pytest.raises(OptionError, match=", ".join(PRESETS)):
        resolve_target("avx2")


V1 = "sys/fs/cgroup/cpu,cpuacct"


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"sys/fs/cgroup/pod/app/cpu.max": "max 100000"}, 8),
        ({"sys/fs/cgroup/pod/app/cpu.max": "250000 100000"}, 2),
        ({"sys/fs/cgroup/cpu.max": "50000 100000"}, 1),
        ({"sys/fs/cgroup/pod/cpu.max": "3 1", "sys/fs/cgroup/pod/app/cpu.max": "6 1"}, 3),
        ({f"{V1}/cpu.cfs_quota_us": "400000", f"{V1}/cpu.cfs_period_us": "100000"}, 4),
        ({f"{V1}/cpu.cfs_quota_us": "-1", f"{V1}/cpu.cfs_period_us": "100000"}, 8),
        (
            {
                f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list": "0,4"
                for cpu in (0, 4)
            },
            7,
        ),
    ],
)
def test_cores_follow_the_mask_the_siblings_and_the_quota(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)))
    groups = {"proc/self/cgroup": "3:memory:/x\n2:cpu,cpuacct:/docker/1f\n0::/pod/app\n"}
    for name, text in (files | groups).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert host.usable_cores(tmp_path) == cores


def test_calibration_measures_the_rates_and_keeps_the_rest(tmp_path):
    fields = []
    measured, typical = calibrate(fields.append, seconds=0), resolve_target("host")
    assert fields == ["gflops", "l2_bandwidth", "l3_bandwidth", "memory_bandwidth"]
    rates = {field: getattr(measured, field) for field in fields}
    assert all(0 < rate < 10_000 for rate in rates.values())
    assert measured == dataclasses.replace(typical, name="calibrated", **rates)
    save_target(measured, tmp_path / "cpu.json")
    assert resolve_target(tmp_path / "cpu.json") == measured
