"""Tables, files, placement and the command's errors, none of which needs Ray to run."""

import asyncio
import json
import socket
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from ray.exceptions import ActorDiedError
from starlette.requests import Request

import gpurt
from gpurt.cli import main
from gpurt.frontends.locate import locate
from gpurt.ray import cluster, shipping
from gpurt.ray.service import ServeReplicas, Service
from gpurt.tools.serving.columns import Columns
from tests.tools.serving.models import ENCODER, assert_same, encoder_inputs, reference, runner_for, save


def computed(path, table, inputs=None, outputs=None):
    runner, recipe = runner_for(path)
    columns = Columns(recipe, inputs, outputs)
    columns.check(list(table))
    return columns.compute(runner, table)


def test_numpys_numbers_reach_ray_as_pythons(tmp_path):
    options = {"replicas": np.int64(2), "max_batch": np.uint8(8), "max_delay_ms": np.float32(0.5)}
    service = Service.of({"model": save(tmp_path, ENCODER), **options})
    assert json.dumps([service.replicas, service.limits.max_batch, service.limits.max_delay_ms]) == "[2, 8, 0.5]"


def test_rows_of_differing_sizes_keep_their_order(tmp_path):
    rows = [encoder_inputs(seed, length) for seed, length in enumerate([3, 5, 3, 0, 5])]
    table = {"words": [row["ids"][0].astype(np.int32) for row in rows], "mask": [row["mask"][0] for row in rows]}
    found = computed(path := save(tmp_path, ENCODER), table, {"ids": "words"})
    for index, row in enumerate(rows):
        assert_same({name: cells[index][None] for name, cells in found.items()}, reference(path)(row))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(float[n, 2] x) => (float[n, 2] y) { y = Softmax<axis = 0>(x) }", [[1, 1], [1, 1]]),
        ("(float[1, 2] x) => (float[1, 2] y) { y = Neg(x) }", [[0, -1], [-2, -3]]),
        ("(float[t] x) => (float[t] y) { y = Neg(x) }", [[0, -1], [-2, -3]]),
        ("(float[n, 2] x) => (int64[k, 2] y) { z = NonZero(x) y = Transpose(z) }", [[[0, 1]], [[0, 0], [0, 1]]]),
    ],
)
def test_models_that_take_one_row_at_a_time(text, expected, tmp_path):
    found = computed(save(tmp_path, text), {"x": np.arange(4.0).reshape(2, 2)}, outputs={"y": "result"})
    assert [cell.tolist() for cell in found["result"]] == expected


@pytest.mark.parametrize(
    ("changes", "inputs", "outputs", "message"),
    [
        ({}, {"ids": "words"}, None, "needs the column 'words'"),
        ({}, {"words": "ids"}, None, "'words' is not among"),
        ({}, None, {"total": "ids"}, "a column 'ids' already"),
        ({}, None, {"total": "a", "tokens": "a"}, "a column of its own"),
        ({"ids": [None]}, None, None, "has a null"),
        ({"ids": [[1.5]]}, None, None, "values that would change"),
        ({"ids": [[1, 2]]}, None, None, "Make them equal"),
        ({"ids": [[8]]}, None, None, "out of range"),
    ],
)
def test_bad_tables(changes, inputs, outputs, message, tmp_path):
    with pytest.raises(gpurt.Error, match=message):
        computed(save(tmp_path, ENCODER), {"ids": [[1]], "mask": [[1.0]], **changes}, inputs, outputs)


def test_external_weights_travel_with_the_model_and_nothing_else_does(tmp_path):
    model = onnx.load(original := save(tmp_path, ENCODER, "original.onnx"))
    table = model.graph.initializer[0]
    table.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(table), table.name))
    (tmp_path / "parts").mkdir()
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="parts/weights", size_threshold=0)
    files = shipping.files_of(tmp_path / "m.onnx")
    assert list(files) == ["m.onnx", "parts/weights"]
    inputs = encoder_inputs(0, 9)
    assert_same(shipping.load_files(files, {"device": "cpu"}).run(inputs), reference(original)(inputs))


@pytest.mark.parametrize(("version", "name"), [("desc", "recognizer"), ("desc", "mobilenet_v2"), ("pir", "recognizer")])
def test_paddle_weights_travel_with_the_model(version, name, exports):
    files = shipping.files_of(locate(exports[version] / name))
    assert len(files) == 2
    assert shipping.load_files(files, {"device": "cpu"}).outputs == gpurt.load(exports[version] / name, "cpu").outputs


@pytest.mark.parametrize(
    ("device", "workers", "gpus", "expected"),
    [
        ("auto", None, 4, (4, 1, 0)),
        ("cuda", 2, 4, (2, 1, 0)),
        ("auto", 5, 2, (5, 0.3333, 0)),
        ("cpu", None, 4, (1, 0, 1)),
        ("auto", 8, 0, (8, 0, 1)),
        ("auto", 9, 0, (9, 0, 0)),
    ],
)
def test_workers_always_fit(device, workers, gpus, expected):
    assert cluster.place(device, workers, gpus, 8) == cluster.Placement(*expected)


def test_cuda_never_falls_back():
    with pytest.raises(gpurt.Error, match="Ray has none"):
        cluster.place("cuda", None, 0, 8)


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cluster, "init", lambda **_: pytest.fail("Ray was started"))

    def run(*arguments, text=ENCODER):
        with pytest.raises(SystemExit, match="1"):
            main(["serve", str(save(tmp_path, text)), "--port", "0", *arguments])
        return capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--name a/b", "goes in URLs"),
        ("--replicas 0", "--replicas"),
        ("--max-batch 0", "--max-batch"),
        ("--max-queue 0", "--max-queue"),
        ("--max-delay-ms nan", "--max-delay-ms"),
        ("--max-request-mb 0", "--max-request-mb"),
        ("--precision fp7", "Expected precision"),
        ("--precision int8", "gpurt calibrate"),
        ("--max-json-mb -1", "--max-json-mb"),
        ("--max-seconds inf", "--max-seconds"),
        ("--device cuda:1 --replicas 2", "CUDA_VISIBLE_DEVICES"),
        ("--device cpu --backend tensorrt", "TensorRT needs a GPU"),
        ("--keep-fp32 nothing", "no layer has that name"),
        ("--shape z=1:1:1", "no input has that name"),
        ("--pad ids=x", "is a number"),
        ("--pad ids", "Pad both"),
        ("--pad ids --pad mask --buckets 4,x", "--buckets takes"),
    ],
)
def test_a_bad_option_stops_the_command(arguments, message, refusal):
    assert message in refusal(*arguments.split())


def test_a_bad_model_or_a_busy_port_stops_the_command(refusal):
    unknown = "(float[n] x) => (float[n] y) { y = Nothing(x) }"
    assert "Nothing" in refusal(text=unknown) and "Nothing" in refusal("--backend", "onnxruntime", text=unknown)
    assert "no datatype" in refusal(text="(float[n] x) => (seq(float[n]) y) { y = SequenceConstruct(x) }")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --port" in refusal("--port", str(taken.getsockname()[1]))


def test_a_cluster_that_is_not_there(monkeypatch):
    with socket.socket() as silent, pytest.raises(gpurt.Error, match="Check RAY_ADDRESS"):
        silent.bind(("127.0.0.1", 0))
        monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{silent.getsockname()[1]}")
        cluster.init()


def test_a_request_that_kills_its_replica_fails_alone():
    async def remote(requests):
        if "deadly" in requests:
            raise ActorDiedError()
        return requests

    replicas = ServeReplicas(SimpleNamespace(run=SimpleNamespace(remote=remote)), 1)
    first, second, third = asyncio.run(replicas.run(["a", "deadly", "b"]))
    assert (first, second.status, third) == ("a", 503, "b")


def test_the_application_in_serves_local_mode(tmp_path):
    from ray import serve

    async def receive():
        ids = {"name": "ids", "datatype": "INT64", "shape": [1, 2], "data": [1, 3]}
        body = json.dumps({"inputs": [ids, {**ids, "name": "mask", "datatype": "FP32"}]})
        return {"type": "http.request", "body": body.encode()}

    app = gpurt.ray.application({"model": save(tmp_path, ENCODER), "device": "cpu", "pad": ["ids", "mask"]})
    scope = {"type": "http", "method": "POST", "root_path": "/a", "path": "/a/v2/models/model/infer", "headers": []}
    reply = serve.run(app, _local_testing_mode=True).remote(Request(scope, receive)).result(timeout_s=300)
    assert [output["data"] for output in json.loads(reply.body)["outputs"]] == [[1, 45], [46]]


def test_a_misspelt_key_of_a_serve_config():
    with pytest.raises(gpurt.Error, match="No option is named 'max_btach'"):
        gpurt.ray.application({"model": "model.onnx", "max_btach": 4})


def test_without_ray_help_works_and_several_replicas_name_the_extra():
    script = "import sys; sys.modules['ray'] = None; from gpurt.cli import main; main()"
    helped, refused = (
        subprocess.run([sys.executable, "-c", script, "serve", *arguments], capture_output=True, text=True)
        for arguments in (["--help"], ["model.onnx", "--replicas", "2", "--port", "0"])
    )
    assert helped.returncode == 0 and "gpurt serve model.onnx" in helped.stdout
    assert refused.returncode == 1 and refused.stderr.endswith('Run: pip install "gpurt[ray]"\n')
