"""The service under Kubernetes: its variables, its limits and the documented manifest."""

import re
from pathlib import Path

import pytest
import yaml

from satura import OptionError
from satura.service.container import Container
from satura.service.settings import Settings, variable
from support.servers import Server

GIB = 2**30


def test_the_variables_of_a_service_called_satura_are_no_settings(tmp_path, monkeypatch):
    links = {
        "SATURA_PORT": "tcp://127.0.0.1:80",
        "SATURA_PORT_80_TCP_PORT": "80",
        "SATURA_SERVICE_HOST": "127.0.0.1",
        "SATURA_WORKER_METRICS_PORT": "tcp://127.0.0.1:9000",
    }
    for name, value in links.items():
        monkeypatch.setenv(name, value)
    settings = Settings.read()
    assert (settings.port, settings.worker_metrics_port) == (8000, None)
    with Server(tmp_path, environment=links) as server:
        assert server.http.get("/readyz").is_success
    monkeypatch.setenv("SATURA_PORT", "eighty")
    with pytest.raises(OptionError, match="SATURA_PORT"):
        Settings.read()


def test_limits_are_read_from_the_pod_and_the_container(tmp_path):
    for name, text in {
        "proc/self/cgroup": "0::/pod/app\n",
        "sys/fs/cgroup/pod/cpu.max": "150000 100000",
        "sys/fs/cgroup/pod/app/memory.max": str(GIB),
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert Container.detect(tmp_path) == Container(1.5, GIB)
    assert Container.detect(tmp_path / "no-limits") == Container()


@pytest.mark.parametrize(
    ("container", "given", "workers", "gibibytes"),
    [
        (Container(), {}, 2, 16),
        (Container(64, 256 * GIB), {}, 2, 16),
        (Container(0.5), {}, 1, 16),
        (Container(4, 8 * GIB), {}, 2, 3.39),
        (Container(1, 8 * GIB), {}, 1, 6.78),
        (Container(4, 2 * GIB), {}, 1, 1.53),
        (Container(4, 8 * GIB), {"workers": 4}, 4, 1.70),
        (Container(4, 8 * GIB), {"job_memory": "5GiB"}, 1, 5),
    ],
)
def test_jobs_fit_the_container_by_default(container, given, workers, gibibytes):
    settings = Settings(**given).within(container)
    assert (settings.workers, round(settings.job_memory / GIB, 2)) == (workers, gibibytes)


def test_the_manifest_uses_real_settings_and_probes(server):
    page = (Path(__file__).parents[2] / "docs/deployment.md").read_text()
    documents = list(yaml.safe_load_all(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]))
    pods = [x["spec"]["template"]["spec"] for x in documents if x["kind"] == "Deployment"]
    assert pods
    for (container,) in (pod["containers"] for pod in pods):
        names = {entry["name"] for entry in container["env"]}
        assert names <= set(map(variable, Settings.model_fields))
        for probe in ("livenessProbe", "readinessProbe"):
            assert server.http.get(container[probe]["httpGet"]["path"]).is_success
