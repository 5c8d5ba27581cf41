"""The protocol over real HTTP, with the model in this process in place of Ray's replicas."""

import asyncio
import contextlib
import gzip
import http.client
import json
import socket
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import tritonclient.http as triton
import uvicorn

from gpurt.tools.serving.gateway import Gateway
from gpurt.tools.serving.limits import Limits
from tests.tools.serving.clients import arrays_of, infer, metrics, send, triton_client
from tests.tools.serving.models import ENCODER, assert_same, encoder_inputs, reference, runner_for, save

INFER = "/v2/models/m/infer"
IDS = {"name": "ids", "datatype": "INT64", "shape": [1, 2], "data": [1, 3]}
MASK = {"name": "mask", "datatype": "FP32", "shape": [1, 2], "data": [[1, 0.5]]}
GOOD = {"inputs": [IDS, MASK]}
LIMIT = 2**20


class Local:
    slots, ready = 1, True

    def __init__(self, runner):
        self.runner, self.entered, self.open = runner, threading.Event(), threading.Event()
        self.open.set()

    async def run(self, requests):
        self.entered.set()
        await asyncio.to_thread(self.open.wait, 120)
        return self.runner.run(requests)

    async def is_ready(self):
        return self.ready


@contextlib.contextmanager
def serving(path, **limits):
    runner, recipe = runner_for(path)
    gateway = Gateway("m", recipe, Limits(**limits), replicas := Local(runner))
    server = uvicorn.Server(uvicorn.Config(gateway, lifespan="off", ws="none", log_config=None, loop="asyncio"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield listener.getsockname()[1], replicas
        finally:
            server.should_exit = True
            replicas.open.set()
            thread.join()


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return save(tmp_path_factory.mktemp("encoder"), ENCODER)


@pytest.fixture(scope="module")
def port(encoder):
    with serving(encoder, max_request_mb=1) as (port, _):
        yield port


def test_json_as_the_specification_gives_it(port):
    assert send(port, "/v2/models/m/versions/1/infer", {**GOOD, "id": "42"}) == (
        200,
        {
            "model_name": "m",
            "model_version": "1",
            "id": "42",
            "outputs": [
                {"name": "tokens", "datatype": "FP32", "shape": [1, 2], "data": [1, 7.5]},
                {"name": "total", "datatype": "FP32", "shape": [1], "data": [8.5]},
            ],
        },
    )


def test_metadata(port):
    with triton_client(port) as client:
        assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
        metadata = client.get_model_metadata("m", "1")
    assert (metadata["name"], metadata["versions"]) == ("m", ["1"])
    assert metadata["inputs"][0] == {"name": "ids", "datatype": "INT64", "shape": [-1, -1]}
    assert metadata["outputs"][1] == {"name": "total", "datatype": "FP32", "shape": [-1]}


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/v2/models/other/infer", GOOD, 404),
        ("/v2/models/other/ready", None, 404),
        ("/v2/models/m/versions/2", None, 404),
        ("/v1", None, 404),
        (INFER, None, 405),
        ("/v2/models/m", GOOD, 405),
    ],
)
def test_wrong_routes(path, body, status, port):
    found, reply = send(port, path, body)
    assert (found, list(reply)) == (status, ["error"])


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_chosen_outputs_and_compression(compression, port, encoder):
    inputs = encoder_inputs(0, 3000, 2)
    outputs = [triton.InferRequestedOutput("total", binary_data=False), triton.InferRequestedOutput("tokens")]
    both = {"request_compression_algorithm": compression, "response_compression_algorithm": compression}
    with triton_client(port) as client:
        result = infer(client, "m", inputs, outputs=outputs, **both)
        assert list(arrays_of(infer(client, "m", inputs, outputs=outputs[:1]))) == ["total"]
    assert ["data" in each for each in result.get_response()["outputs"]] == [True, False]
    assert_same(arrays_of(result), dict(reversed(reference(encoder)(inputs).items())))


def test_every_datatype(tmp_path):
    arrays = {
        f"{kind}{bits}": np.array([np.iinfo(f"{kind}{bits}").min, np.iinfo(f"{kind}{bits}").max], f"{kind}{bits}")
        for kind in ("int", "uint")
        for bits in (8, 16, 32, 64)
    }
    arrays |= {name: np.array([0.1, -np.inf], dtype) for name, dtype in [("float16", "e"), ("float", "f")]}
    arrays |= {"double": np.array([0.1, 1e300]), "bool": np.array([True, False])}
    arrays |= {"string": np.array(["模型".encode(), b""], object)}
    ports = [", ".join(f"{kind}[n] {side}_{kind}" for kind in arrays) for side in "xy"]
    body = " ".join(f"y_{kind} = Identity(x_{kind})" for kind in arrays)
    path = save(tmp_path, f"({ports[0]}) => ({ports[1]}) {{ {body} }}")
    with serving(path) as (port, _), triton_client(port) as client:
        for binary in (True, False):
            outputs = [triton.InferRequestedOutput(f"y_{kind}", binary) for kind in arrays]
            result = infer(client, "m", {f"x_{kind}": each for kind, each in arrays.items()}, binary, outputs=outputs)
            expected = arrays if binary else arrays | {"string": np.array(["模型", ""], object)}
            for kind, array in expected.items():
                np.testing.assert_array_equal(result.as_numpy(f"y_{kind}"), array, strict=True)


def binary_request(entries, data, **more):
    header = json.dumps({"inputs": entries, **more}).encode()
    return header + data, {"Inference-Header-Content-Length": str(len(header))}


def test_bfloat16(tmp_path):
    entry = {"name": "x", "datatype": "BF16", "shape": [2]}
    with serving(save(tmp_path, "(bfloat16[n] x) => (bfloat16[n] y) { y = Neg(x) }")) as (port, _):
        request = binary_request([entry | {"parameters": {"binary_data_size": 4}}], b"\xc0\x3f\x00\xc0")
        assert send(port, INFER, *request)[1]["outputs"][0]["data"] == [-1.5, 2]
        request = {"inputs": [entry | {"data": [1.5, -2]}], "parameters": {"binary_data_output": True}}
        assert np.frombuffer(send(port, INFER, request)[1][-4:], ml_dtypes.bfloat16).tolist() == [-1.5, 2]


def test_malformed_strings(tmp_path):
    entry = {"name": "x", "datatype": "BYTES", "shape": [1]}
    with serving(save(tmp_path, "(string[n] x) => (string[n] y) { y = Identity(x) }")) as (port, _):
        for data in (b"\x01\0", b"\x02\0\0\0a", b"\x01\0\0\0\xff", bytes(8), b""):
            request = binary_request([entry | {"parameters": {"binary_data_size": len(data)}}], data)
            assert send(port, INFER, *request)[0] == 400
        assert send(port, INFER, {"inputs": [entry | {"data": ["\ud800"]}]})[0] == 400


def with_ids(**changes):
    return {"inputs": [IDS | changes, MASK]}, {}


def with_binary_ids(size, data):
    return binary_request([IDS | {"data": None, "parameters": {"binary_data_size": size}}, MASK], data)


MALFORMED = {
    "Expected JSON": (b"{", {}),
    "recursion": (b"[" * 100_000, {}),
    "to be a JSON object": ([], {}),
    'Expected "inputs"': ({}, {}),
    "No value was given for 'mask'": ({"inputs": [IDS]}, {}),
    "named twice": ({"inputs": [IDS, IDS, MASK]}, {}),
    "No output is named": ({**GOOD, "outputs": [{"name": "z"}]}, {}),
    "does not support": ({**GOOD, "outputs": [{"name": "total", "parameters": {"classification": 2}}]}, {}),
    "to be a string": ({**GOOD, "id": 1}, {}),
    "No input is named": with_ids(name="z"),
    "the datatype INT64": with_ids(datatype="INT32"),
    "sizes of 0 or more": with_ids(shape=[-1, 2]),
    "larger than any request": with_ids(shape=[0, 2**40], data=[]),
    "Expected 3 elements": with_ids(shape=[1, 3]),
    "Expected rank 2": with_ids(shape=[2]),
    "Make them equal": with_ids(shape=[1, 1], data=[1]),
    "nested as [1, 2]": with_ids(data=[[1], [3]]),
    "found 1.5": with_ids(data=[1, 1.5]),
    "found '1'": with_ids(data=[1, "1"]),
    "found None": with_ids(data=[1, None]),
    "outside the range of INT64": with_ids(data=[1, 2**63]),
    "index 8 is out of range": with_ids(data=[1, 8]),
    "Give one": with_ids(parameters={"binary_data_size": 0}),
    "but 8 bytes are left": with_binary_ids(16, bytes(8)),
    "is -1": with_binary_ids(-1, bytes(17)),
    "Expected 16 bytes": with_binary_ids(8, bytes(8)),
    "left after the last input": with_binary_ids(16, bytes(17)),
    "the body has only": (GOOD, {"Inference-Header-Content-Length": "9999"}),
    "a number of bytes": (GOOD, {"Inference-Header-Content-Length": "-1"}),
    "not in gzip": (GOOD, {"Content-Encoding": "gzip"}),
    "cut short": (gzip.compress(json.dumps(GOOD).encode())[:-4], {"Content-Encoding": "gzip"}),
}


@pytest.mark.parametrize("message", MALFORMED)
def test_a_malformed_request_gets_400(message, port):
    status, reply = send(port, INFER, *MALFORMED[message])
    assert status == 400 and message in reply["error"]


def test_an_oversized_request_gets_413_before_it_ends(port):
    chunk = b"%x\r\n%s\r\n" % (LIMIT + 1, bytes(LIMIT + 1))
    for header, value, start in (("Content-Length", LIMIT + 1, b"{"), ("Transfer-Encoding", "chunked", chunk)):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=50)) as connection:
            connection.putrequest("POST", INFER)
            connection.putheader(header, value)
            connection.endheaders(start)
            assert connection.getresponse().status == 413


def test_the_limit_holds_after_decompression(port):
    for size, status in ((LIMIT, 200), (LIMIT + 1, 413)):
        body = json.dumps(GOOD).ljust(size).encode()
        assert send(port, INFER, body)[0] == status
        assert send(port, INFER, gzip.compress(body), {"Content-Encoding": "gzip"})[0] == status
        assert send(port, INFER, zlib.compress(body), {"Content-Encoding": "deflate"})[0] == status
    assert send(port, INFER, GOOD, {"Content-Encoding": "br"})[0] == 415


def test_a_full_queue_gets_503_and_recovers(encoder):
    with serving(encoder, max_queue=1) as (port, replicas), ThreadPoolExecutor() as pool:
        replicas.open.clear()
        held = pool.submit(send, port, INFER, GOOD)
        assert replicas.entered.wait(120)
        statuses = [send(port, INFER, GOOD)[0], send(port, "/v2/health/live")[0]]
        pending = metrics(port)["gpurt_pending_requests"]
        replicas.open.set()
        assert (statuses, pending, held.result()[0], send(port, INFER, GOOD)[0]) == ([503, 200], 1, 200, 200)
        found = metrics(port)
        assert [found[f"gpurt_{name}"] for name in ("requests_total200", "requests_total503")] == [2, 1]
        assert found["gpurt_pending_requests"] == 0


def test_readiness_follows_the_replicas(encoder):
    with serving(encoder) as (port, replicas), triton_client(port) as client:
        for replicas.ready in (True, False):
            assert client.is_server_live()
            assert client.is_server_ready() == client.is_model_ready("m", "1") == replicas.ready
