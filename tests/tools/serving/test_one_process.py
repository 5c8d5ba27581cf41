"""`gpurt serve` with one replica, and requests that must not hold up the others."""

import contextlib
import gzip
import http.client
import json
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import uvicorn

from gpurt.runtime.stopping import stop_if_asked
from gpurt.tools.serving import long_json
from gpurt.tools.serving.gateway import Gateway
from gpurt.tools.serving.limits import Limits
from gpurt.tools.serving.worker import Worker
from tests.ray.processes import server, wait_for
from tests.tools.serving.clients import arrays_of, infer, metrics, send, triton_client
from tests.tools.serving.models import ENCODER, assert_same, encoder_inputs, reference, runner_for, save

INFER = "/v2/models/m/infer"
RAW = {"Inference-Header-Content-Length": "0"}
LOOP = """(int64 turns) => (float y) {
    start = Constant<value_float = 0.0>()
    y = Loop(turns, , start) <body = turn (int64 i, bool go, float x) => (bool more, float next) {
        more = Identity(go)
        next = Cos(x)
    }>
}"""
OUTER = "(float[n, 1] x) => (float[n, n] y) { t = Transpose(x) y = Mul(x, t) }"


class Counting(Worker):
    running = 0

    def _run_in_turn(self, *arguments):
        self.running += 1
        try:
            return super()._run_in_turn(*arguments)
        finally:
            self.running -= 1


@contextlib.contextmanager
def serving(path, **limits):
    runner, recipe = runner_for(path)
    gateway = Gateway("m", recipe, Limits(**limits), worker := Counting(runner))
    site = uvicorn.Server(uvicorn.Config(gateway, lifespan="off", ws="none", log_config=None, loop="asyncio"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=site.run, args=([listener],))).start()
        try:
            yield listener.getsockname()[1], worker
        finally:
            site.should_exit = True
            thread.join()


def turns(count):
    return {"inputs": [{"name": "turns", "datatype": "INT64", "shape": [], "data": [count]}]}


def column(count, **more):
    return {"inputs": [{"name": "x", "datatype": "FP32", "shape": [count, 1], "data": list(range(count))}], **more}


def posted(port, body):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)
    connection.request("POST", INFER, json.dumps(body))
    return contextlib.closing(connection)


def test_the_command_starts_no_ray(tmp_path):
    run = reference(path := save(tmp_path, ENCODER))
    (tmp_path / "ray.py").write_text("raise SystemExit('Ray was imported')")
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    with server([path, "--name", "m"], tmp_path / "log", env=environment, cwd=tmp_path) as (process, port):

        def talk(number):
            with triton_client(port) as client:
                inputs = encoder_inputs(number, 1 + number % 2, 1 + number % 3)
                assert_same(arrays_of(infer(client, "m", inputs)), run(inputs))

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(talk, range(32)))
        assert send(port, "/v2/health/ready")[0] == 200 and not process.children()
        process.terminate()
        assert process.wait(60) == 0


@pytest.mark.parametrize(
    ("text", "is_steady"),
    [
        (ENCODER, True),
        (LOOP, False),
        ("(int64[1] n) => (float y) { x = ConstantOfShape(n) y = ReduceSum<keepdims = 0>(x) }", False),
    ],
)
def test_only_work_that_sizes_settle_may_ever_run_on_the_event_loop(text, is_steady, tmp_path):
    runner, _ = runner_for(save(tmp_path, text))
    assert (runner.work_key([encoder_inputs(0, 3)]) is not None) == is_steady


def test_a_long_request_lets_others_by_and_ends_when_its_client_leaves(tmp_path, monkeypatch):
    monkeypatch.setattr("gpurt.graph.limits.MOST_TURNS", 2**62)
    monkeypatch.setattr("gpurt.tools.serving.worker._TURN_SECONDS", 0.01)
    with serving(save(tmp_path, LOOP), max_seconds=3600) as (port, worker):
        with posted(port, turns(2**62)):
            wait_for(lambda: worker.running)
            assert send(port, INFER, turns(1))[1]["outputs"][0]["data"] == [1]
            assert worker.running == 1
        wait_for(lambda: not worker.running, 60)
        found = metrics(port)
        assert (found["gpurt_requests_total499"], found["gpurt_pending_requests"]) == (1, 0)


def test_a_request_ends_at_its_deadline(tmp_path, monkeypatch):
    monkeypatch.setattr("gpurt.graph.limits.MOST_TURNS", 2**62)
    with serving(save(tmp_path, LOOP), max_seconds=0.2) as (port, worker):
        status, reply = send(port, INFER, turns(2**62))
        assert status == 504 and "0.2 s" in reply["error"]
        wait_for(lambda: not worker.running, 60)
        wait_for(lambda: send(port, INFER, turns(1))[0] == 200, 60)


def test_parsing_leaves_the_server_free_and_ends_when_the_client_leaves(tmp_path, monkeypatch):
    began, ended = threading.Event(), threading.Event()

    def endless(_):
        began.set()
        try:
            while True:
                stop_if_asked()
                time.sleep(0.01)
        finally:
            ended.set()

    monkeypatch.setattr(long_json, "loads", endless)
    with serving(save(tmp_path, OUTER), max_seconds=3600) as (port, _):
        with posted(port, column(10_000)):
            assert began.wait(60) and send(port, "/v2/health/live")[0] == 200
        assert ended.wait(60)


def test_json_past_its_limit_is_refused_and_points_to_binary_tensors(tmp_path):
    with serving(save(tmp_path, OUTER), max_json_mb=1) as (port, _):
        assert send(port, INFER, column(100))[1]["outputs"][0]["data"] == np.outer(*[range(100)] * 2).ravel().tolist()
        status, reply = send(port, INFER, column(600))
        assert status == 413 and "binary_data_output" in reply["error"]
        status, reply = send(port, INFER, column(600, parameters={"binary_data_output": True}))
        assert status == 200 and reply.endswith(np.outer(*[range(600)] * 2).astype(np.float32).tobytes())
        status, reply = send(port, INFER, gzip.compress(b"[" + b"0," * 2**20), {"Content-Encoding": "gzip"})
        assert status == 413 and "binary_data_size" in reply["error"]
    with serving(save(tmp_path, OUTER)) as (port, _):
        status, reply = send(port, INFER, b"[" + b"[]," * 2**20)
        assert status == 413 and "flat" in reply["error"]


@pytest.mark.parametrize(
    ("declared", "shape"),
    [
        ("[2, 3]", [2, 3]),
        ("[n, 2]", [3, 2]),
        ("[2, n]", [2, 3]),
        ("[n, 3, w]", [1, 3, 2]),
        ("[n, 4]", None),
        ("[7]", None),
        ("[n, h, w]", None),
    ],
)
def test_a_raw_request(tmp_path, declared, shape):
    x = np.arange(6, dtype=np.float32)
    with serving(save(tmp_path, f"(float{declared} x) => (float{declared} y) {{ y = Neg(x) }}")) as (port, _):
        status, reply = send(port, INFER, x.tobytes(), RAW)
        assert send(port, INFER, x.tobytes() + b"\0", RAW)[0] == 400
    assert status == (200 if shape else 400)
    if shape:
        assert json.loads(reply[: -x.nbytes])["outputs"][0]["shape"] == shape and reply.endswith((-x).tobytes())


def test_a_raw_string_and_a_model_with_two_inputs(tmp_path):
    with serving(save(tmp_path, "(string[n] x) => (string[n] y) { y = Identity(x) }")) as (port, _):
        assert send(port, INFER, "猫".encode(), RAW)[1].endswith(b"\3\0\0\0" + "猫".encode())
    with serving(save(tmp_path, ENCODER)) as (port, _):
        assert "one input" in send(port, INFER, bytes(8), RAW)[1]["error"]
