"""Real `satura serve` and `satura worker` processes on loopback, and the servers that they use."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

#: Only a test that is about to fail waits this long.
PATIENCE_SECONDS = 60
#: That of the fixture `service`.
KEY = "a-key-for-tests"


def wait_until(condition, what, pause=0.02):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Process:
    """A satura command with `settings` as its only `SATURA_*` variables. Use it in a `with`."""

    def __init__(self, folder, *arguments, environment=(), **settings):
        Path(folder).mkdir(parents=True, exist_ok=True)
        self.settings = {"store_url": Path(folder, "store"), "log_format": "json"} | settings
        self.environment = dict(environment)
        self._log = Path(folder, f"{arguments[0]}-{time.monotonic_ns()}.log")
        foreign = ("SATURA_", "AWS_", "FSSPEC_")
        variables = {k: v for k, v in os.environ.items() if not k.startswith(foreign)}
        variables |= {f"SATURA_{k.upper()}": str(v) for k, v in self.settings.items()}
        with self._log.open("wb") as log:
            self.process = psutil.Popen(
                [sys.executable, "-m", "satura", *arguments],
                env=variables | {"TMPDIR": str(folder)} | self.environment,
                cwd=folder,
                stdout=log,
                stderr=log,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def output(self):
        return self._log.read_text()

    def log(self):
        lines = self.output().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line[0] == "{" and line.endswith("}\n")]

    def wait_for_log(self, start):
        def find():
            alive = self.process.poll() is None
            line = next((line for line in self.log() if line["message"].startswith(start)), None)
            assert line or alive, self.output()
            return line

        return wait_until(find, f"{start!r} in the log")

    def descendants(self):
        return self.process.children(recursive=True)

    def job_child(self):
        """The process that is optimizing a job, if there is one."""
        for process in self.descendants():
            with suppress(psutil.Error):
                folder = Path(process.cwd())
                is_job = folder.name == "copy" or folder.match("jobs/*/input")
                if is_job and process.status() != psutil.STATUS_STOPPED:
                    return process
        return None

    def freeze_job(self):
        """Stops the next job's process, which makes a job that takes as long as a test needs."""
        child = wait_until(self.job_child, "a job's process")
        child.suspend()
        return child

    def kill(self):
        if self.process.poll() is None:
            self.process.kill()
        self.process.wait()

    def terminate(self):
        self.process.send_signal(signal.SIGTERM)

    def exit_status(self):
        return self.process.wait(PATIENCE_SECONDS)


class Worker(Process):
    def __init__(self, folder, **settings):
        super().__init__(folder, "worker", **{"worker_metrics_port": 0} | settings)

    def get(self, path):
        port = self.wait_for_log("Worker started")["port"]
        url = f"http://127.0.0.1:{port}{path}"
        return httpx.get(url, timeout=PATIENCE_SECONDS, trust_env=False)

    def wait_until_healthy(self):
        wait_until(lambda: self.get("/healthz").is_success, "a healthy worker", pause=0.1)


class Server(Process):
    """`satura serve` on a free port, with its `url`, and `http` as a client for it."""

    def __init__(self, folder, **settings):
        super().__init__(folder, "serve", "--port", "0", **settings)
        try:
            self.url = self.wait_for_log("Listening on")["message"].split()[-1]
        except BaseException:
            self.kill()
            raise
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE_SECONDS, trust_env=False)

    def __exit__(self, *_):
        self.http.close()
        self.kill()

    def optimize(self, model, options=None, rules=(), data=(), name="upload.onnx", **request):
        """POSTs a form. `rules` and `data` hold the content of files, by their names."""
        content = model if isinstance(model, bytes) else model.SerializeToString()
        files = [("model", (name, content))]
        files += [("rules", file) for file in dict(rules).items()]
        files += [("data", file) for file in dict(data).items()]
        form = {} if options is None else {"options": json.dumps(options)}
        return self.http.post("/optimize", files=files, data=form, **request)

    def submit(self, model, options=None, **request):
        """The id of a job that has been accepted."""
        response = self.optimize(model, options, headers={"Prefer": "respond-async"}, **request)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def job(self, job_id):
        response = self.http.get(f"/jobs/{job_id}")
        assert response.status_code == 200, response.text
        return response.json()

    def finished(self, job_id):
        def look():
            job = self.job(job_id)
            return job if job["state"] in ("succeeded", "failed") else None

        return wait_until(look, f"job {job_id} to finish", pause=0.1)


@contextmanager
def _background(command, port, folder):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=folder, **quiet) as process:
        try:
            wait_until(lambda: is_listening(port) or process.poll() is not None, command[0])
            assert process.poll() is None, f"{command} exited"
            yield
        finally:
            process.kill()


@contextmanager
def redis_server(program, folder, port=None, arguments=()):
    """The URL of a new Redis that keeps nothing on disk."""
    port = port or free_port()
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with _background([*command, *map(str, arguments)], port, folder):
        yield f"redis://127.0.0.1:{port}/0"


@contextmanager
def s3_server(folder, bucket):
    """The environment in which S3 clients find a new mock server, and look nowhere else."""
    port = free_port()
    endpoint = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with _background(command, port, folder):
        httpx.put(f"{endpoint}/{bucket}", trust_env=False, timeout=60).raise_for_status()
        yield {
            "AWS_ENDPOINT_URL": endpoint,
            "FSSPEC_S3_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
