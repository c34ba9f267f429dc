"""Does the main job with the installed satura, and checks the answers against NumPy.

With no argument it uses the command line and a service that it starts. With a URL it uses that
service, and further arguments name rules that the result must use.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import numpy as np
import onnx.parser

import satura

GRAPH = """
<ir_version: 10, opset_import: ["" : 20]>
layer (float[6,40] a, float[6,40] b) => (float[6,33] y) {
    high = Max(a, b)
    low = Min(a, b)
    total = Add(high, low)
    product = MatMul(total, w)
    y = Relu(product)
}"""
RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.standard_normal((40, 33), np.float32)
COMMAND = Path(sys.executable).with_name("satura")
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def check(folder: Path, rules: list[str]) -> None:
    result = satura.load(folder)
    assert result.report["verification"]["passed"] is True, result.report["verification"]
    assert not result.report["fallback"], result.report["fallback"]
    for rule in rules:
        assert result.report["rules"][rule]["used"], f"the rule {rule} was not used"
    a, b = RANDOM.standard_normal((2, 6, 40), np.float32)
    (y,) = result.session().run(None, {"a": a, "b": b})
    np.testing.assert_allclose(y, np.maximum((a + b) @ WEIGHTS, 0), atol=1e-4)
    print(f"{folder.name}: verified, native and right", *(f"with {rule}" for rule in rules))


def post(url: str, model: Path, folder: Path) -> Path:
    job = json.load(HTTP.open(f"{url}/optimize", model.read_bytes(), timeout=120))
    folder.mkdir()
    for name, address in job["artifacts"].items():
        (folder / name).write_bytes(HTTP.open(address, timeout=120).read())
    for page in ("/", "/docs"):
        assert HTTP.open(url + page, timeout=120).read()
    return folder


def main(scratch: Path) -> None:
    model, proto = scratch / "layer.onnx", onnx.parser.parse_model(GRAPH)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    onnx.save(proto, model)
    if len(sys.argv) > 1:
        return check(post(sys.argv[1], model, scratch / "service"), sys.argv[2:])

    assert Path(satura.__file__).is_relative_to(sys.prefix), "satura is not an installed copy"
    subprocess.run([COMMAND, "optimize", model, "-o", scratch / "command"], check=True, timeout=120)
    check(scratch / "command", [])

    environment = os.environ | {"SATURA_STORE_URL": str(scratch / "store")}
    serve = [COMMAND, "serve", "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(serve, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = server.stderr.readline()
            address = re.search(r"http://[0-9.:]+", line)
            assert address, line
            check(post(address[0], model, scratch / "service"), [])
        finally:
            server.terminate()
            log = server.stderr.read()
            if sys.exception():
                print(log, file=sys.stderr)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
