"""POSTs models to a service of its own, and times a repeated request beside a bare upload.

A model's shapes come from MODEL.inputs.npz beside it, if there is one. The bare upload sends the
same request to a server on loopback that only writes it to a file. It needs the `test` extra.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support.servers import Server

REPEATS = 5


class Sink(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        remaining = int(self.headers["Content-Length"])
        with tempfile.TemporaryFile() as file:
            while remaining and (block := self.rfile.read(min(remaining, 2**20))):
                remaining -= file.write(block)
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def post(url: str, model: Path) -> tuple[float, bytes]:
    inputs = model.with_suffix(".inputs.npz")
    shapes = {name: x.shape for name, x in np.load(inputs).items()} if inputs.exists() else None
    form = ["-F", f"model=@{model}", "--form-string", f"options={json.dumps({'shapes': shapes})}"]
    start = time.perf_counter()
    body = subprocess.check_output(["curl", "-sS", "--noproxy", "*", *form, f"{url}/optimize"])
    return time.perf_counter() - start, body


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", type=Path, nargs="+")
    models = parser.parse_args().models
    sink = HTTPServer(("127.0.0.1", 0), Sink)
    threading.Thread(target=sink.serve_forever, daemon=True).start()

    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        for model in models:
            first, body = post(server.url, model)
            report = json.loads(body).get("report") or sys.exit(server.output())
            repeated, upload = (
                statistics.median(post(url, model)[0] for _ in range(REPEATS))
                for url in (server.url, f"http://127.0.0.1:{sink.server_port}")
            )
            print(
                f"{model.stem}: {model.stat().st_size / 1e6:.0f} MB, "
                f"verified {report['verification']['passed']}, fallback {report['fallback']}; "
                f"first {first:.1f} s, repeated {repeated:.2f} s, bare upload {upload:.2f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
