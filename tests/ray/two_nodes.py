"""A program that starts two Ray nodes and checks Ray Data on them, and the manual if MiniLM is here as model.onnx."""

import os
import re
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import ray
from ray import serve
from ray._private.node import Node
from ray._private.parameter import RayParams

import gpurt.ray
from tests.ray.processes import ROOT, server, wait_for
from tests.tools.serving.clients import arrays_of, infer, send
from tests.tools.serving.models import ENCODER, assert_same, encoder_inputs, reference, save

STORE = 200 * 2**20
ROWS = 240
PAGE = (ROOT / "docs/how-to/serve-a-model.md").read_text()
CLIENT, DATA, APPLICATION = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def run_block(code):
    exec(code, names := {})
    return names


def hold_midway(folder, table):
    """Ray runs this in the model's own worker, which so has a task under way when it is killed."""
    if ROWS // 2 + 5 in table["row"].to_pylist() and not (folder / "held").exists():
        (folder / "draft").write_text(str(os.getpid()))
        (folder / "draft").rename(folder / "held")
        time.sleep(600)
    return table


def kill_the_held_worker():
    wait_for(Path("held").exists)
    victim = psutil.Process(int(Path("held").read_text()))
    assert psutil.Process() in victim.parents()

    def raylets():
        children = psutil.Process().children(recursive=True)
        return {child.ppid() for child in children if "Predict" in title(child)}

    try:
        assert "Predict" in title(victim)
        wait_for(lambda: len(raylets()) == 2)  # Each node has a worker.
    finally:
        victim.kill()


def title(process):
    try:
        return " ".join(process.cmdline())
    except psutil.NoSuchProcess:
        return ""


def check_a_killed_worker_loses_no_row():
    run = reference(path := save(Path.cwd(), ENCODER, "small.onnx"))
    inputs = [encoder_inputs(row, 1 + row % 7) for row in range(ROWS)]
    rows = [
        {"row": row, "note": None if row % 2 else row, "words": each["ids"][0], "mask": each["mask"][0].tolist()}
        for row, each in enumerate(inputs)
    ]
    source = ray.data.from_items(rows, override_num_blocks=12)
    hold = partial(hold_midway, Path.cwd())
    source = source.map_batches(hold, batch_size=5, batch_format="pyarrow", num_cpus=0, num_gpus=1)
    dataset = gpurt.ray.predict(source, path, inputs={"ids": "words"}, batch_size=5)
    path.unlink()  # As on another machine.
    with ThreadPoolExecutor() as pool:
        killing = pool.submit(kill_the_held_worker)
        found = dataset.take_all()
        killing.result()
    assert sorted(row["row"] for row in found) == list(range(ROWS))
    for row in found:
        assert row["note"] == rows[row["row"]]["note"]
        outputs = {name: np.array([row[name]], np.float32) for name in ("tokens", "total")}
        assert_same(outputs, run(inputs[row["row"]]))


def check_the_manual():
    run = reference("model.onnx")
    rows = run_block(DATA.replace("for row in dataset.take_all():", "for row in (rows := dataset.take_all()):"))["rows"]
    assert sorted(row["id"] for row in rows) == [0, 1]
    for row in rows:
        ids = np.array([row["tokens"]])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        assert_same({"last_hidden_state": row["states"][None]}, run(inputs))

    with socket.create_server(("127.0.0.1", 0)) as free:
        proxy_port = free.getsockname()[1]
    serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": proxy_port})
    run_block(APPLICATION)

    arguments = ["model.onnx", "--name", "encoder", *(word for name in inputs for word in ("--pad", name))]
    environment = os.environ | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}
    with server(arguments, log := Path("server.log"), env=environment) as (process, port):
        assert len(serve.status().applications) == 2
        names = run_block(CLIENT.replace(":8000", f":{port}"))
        assert_same({"last_hidden_state": names["states"]}, run(names["arrays"]))
        process.send_signal(signal.SIGINT)
        assert process.wait(300) == 0
    assert "singly" not in log.read_text() and "padding" not in log.read_text().lower()

    assert list(serve.status().applications) == ["text"]
    assert send(proxy_port, "/text/v2/health/ready") == (200, {"live": True, "ready": True})
    with names["triton"].InferenceServerClient(f"127.0.0.1:{proxy_port}/text", network_timeout=300) as client:
        assert_same(arrays_of(infer(client, "encoder", inputs)), run(inputs))


if __name__ == "__main__":
    # Ray only counts GPUs. With one on each node, each gets a worker, which uses the CPU if the GPU is not real.
    resources = {"num_cpus": 1, "num_gpus": 1, "object_store_memory": STORE}
    gpurt.ray.init(log_to_driver=False, **resources)
    address = ray.get_runtime_context().gcs_address
    ports = {"node_manager_port": 0, "min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
    second = Node(RayParams(gcs_address=address, include_log_monitor=False, **ports, **resources), head=False)
    wait_for(lambda: ray.cluster_resources()["GPU"] == 2)
    check_a_killed_worker_loses_no_row()
    print("The job was checked.")
    if Path("model.onnx").exists():
        check_the_manual()
        print("The manual was checked.")
