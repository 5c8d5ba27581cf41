"""What `gpurt serve` adds to a call, and how long one large request holds up the others."""

import contextlib
import gzip
import http.client
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bench.graphs import WIDTH, save_graph
from tests.ray.processes import private_ray, server
from tests.tools.serving.clients import send
from tests.tools.serving.models import save

LIVE, INFER = "/v2/health/live", "/v2/models/model/infer"
CALLS = 500


def request(shape, data):
    return json.dumps({"inputs": [{"name": "x0", "datatype": "FP32", "shape": shape, "data": data}]}).encode()


def milliseconds(connection, path, body=None):
    start = time.perf_counter()
    connection.request("GET" if body is None else "POST", path, body)
    reply = connection.getresponse()
    assert reply.read() and reply.status == 200
    return (time.perf_counter() - start) * 1e3


def connected(port):
    return contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=300))


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_lone_client(replicas, tmp_path, record):
    if replicas > 1:
        pytest.importorskip("ray")
    arguments = [save_graph("chain", 8, tmp_path / "model.onnx"), *["--replicas", "2"] * (replicas > 1)]
    body = request([1, WIDTH], [0.5] * WIDTH)
    with private_ray() as env, server(arguments, tmp_path / "log", env=env) as (_, port), connected(port) as connection:
        pairs = [(milliseconds(connection, LIVE), milliseconds(connection, INFER, body)) for _ in range(CALLS)]
    health, call = map(statistics.median, zip(*pairs, strict=True))
    print(f"{replicas} replica(s): a call takes {call:.2f} ms, {call / health:.1f} times a health check's {health:.2f}")
    record(f"serve:replicas={replicas}", "gpurt", call)
    record(f"serve:replicas={replicas}", "health_check", health)
    assert replicas > 1 or call <= 4 * health


LARGE = {
    "a reply of 80 MB": lambda: (request([2048, 1], [0.1] * 2048), {}),
    "30 MB of numbers": lambda: (request([1, 1], [0.123456789] * 2_300_000), {}),
    "gzip of 30 MB, malformed": lambda: (gzip.compress(b"[" + b"0," * 15_000_000), {"Content-Encoding": "gzip"}),
    "many arrays": lambda: (b"[" + b"[0,0,0]," * 490_000, {}),
    "many strings": lambda: (b"[" + b'"a",' * 1_000_000, {}),
}


@pytest.mark.parametrize("kind", LARGE)
def test_health_checks_during_a_large_request(kind, tmp_path):
    path = save(tmp_path, "(float[n, 1] x0) => (float[n, n] y) { t = Transpose(x0) y = Mul(x0, t) }")
    with server([path], tmp_path / "log") as (_, port), connected(port) as connection, ThreadPoolExecutor() as pool:
        waits = [milliseconds(connection, LIVE)]
        large = pool.submit(send, port, INFER, *LARGE[kind]())
        while not large.done():
            waits.append(milliseconds(connection, LIVE))
            time.sleep(0.01)
    print(f"{kind}: status {large.result()[0]}, and the slowest of {len(waits)} health checks took {max(waits):.0f} ms")
    assert max(waits) < 1000
