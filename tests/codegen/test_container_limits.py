"""The C library under control groups, which the linker lets it read from a folder of the test's."""

import pytest

import satura
from support.c_programs import CProgram
from support.results import model_of

#: It offers eight CPUs, and reports each thread that is started.
STAND_IN = r"""
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
FILE *__real_fopen(const char *, const char *);
int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
long __real_syscall(long, long, long, long, long, long, long);

FILE *__wrap_fopen(const char *path, const char *mode) {
  char moved[8192];
  if (strncmp(path, "/sys/", 5) && strncmp(path, "/proc/", 6)) return __real_fopen(path, mode);
  snprintf(moved, sizeof moved, "%s%s", getenv("ROOT"), path);
  return __real_fopen(moved, mode);
}
long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f) {
  if (number != SYS_sched_getaffinity) return __real_syscall(number, a, b, c, d, e, f);
  *(long *)c = 255;
  return 8;
}
int __wrap_pthread_create(pthread_t *t, const pthread_attr_t *a, void *(*f)(void *), void *x) {
  fputs("a new thread\n", stderr);
  return __real_pthread_create(t, a, f, x);
}
"""
GROUPS = "nonsense\n3:memory:/x\n2:cpu,cpuacct:/docker/1f\n0::/pod/app\n"
V1 = "cpu,cpuacct/docker"


@pytest.fixture(scope="module", params=["host", "aarch64-neon"])
def program(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    model = model_of("g (float[512, 512] x) => (float[512, 512] y) { y = Sin(x) }")
    satura.optimize(model, target=request.param, verify=False).save(folder)
    (folder / "stand-in.c").write_text(STAND_IN)
    wraps = "-Wl,--wrap=fopen,--wrap=syscall,--wrap=pthread_create"
    return CProgram(folder, request.param, "model.o", [folder / "stand-in.c", wraps, "-lm"])


@pytest.mark.parametrize(
    ("groups", "files", "threads"),
    [
        (GROUPS, {"pod/app/cpu.max": "max 100000", "other/cpu.max": "1 1"}, 8),
        (GROUPS, {"pod/app/cpu.max": "250000 100000"}, 2),
        (GROUPS, {"pod/cpu.max": "3 1", "pod/app/cpu.max": "6 1"}, 3),
        (GROUPS, {f"{V1}/cpu.cfs_quota_us": "400", f"{V1}/cpu.cfs_period_us": "100"}, 4),
        (GROUPS, {f"{V1}/cpu.cfs_quota_us": "-1", f"{V1}/cpu.cfs_period_us": "100"}, 8),
        ("0::/" + "long" * 2000 + "\n", {"cpu.max": "50000 100000"}, 1),
        (None, {"cpu/cpu.cfs_quota_us": "500", "cpu/cpu.cfs_period_us": "100"}, 5),
    ],
    ids=["none", "own", "ancestor", "v1", "v1-none", "long-path", "no-proc"],
)
def test_default_threads_follow_the_least_quota(
    program, tmp_path, monkeypatch, groups, files, threads
):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("ROOT", str(tmp_path))
    done = program.run([memoryview(bytes(4 * 512 * 512))], threads=0)
    assert done.returncode == 0, done.stderr
    assert 1 + done.stderr.count(b"a new thread") == threads
