"""Starting Ray is slow, so each of these tests does it once and checks many things."""

import ipaddress
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from huggingface_hub import hf_hub_download
from tritonclient.utils import InferenceServerException

from tests.ray.processes import is_alive, private_ray, running, server, wait_for
from tests.tools.serving.clients import arrays_of, infer, metrics, send, triton_client
from tests.tools.serving.models import ENCODER, assert_same, encoder_inputs, reference, save

CLIENTS, TURNS = 32, 6


def replicas_of(process):
    return [child for child in process.children(recursive=True) if child.name().startswith("ray::ServeRep")]


def check_clients(port, run):
    start = threading.Barrier(CLIENTS)

    def talk(number):
        with triton_client(port) as client:
            start.wait(300)
            for turn in range(TURNS):
                inputs = encoder_inputs([number, turn], 1 + (number + turn) % 20, 1 + number % 3)
                if turn == number % TURNS:
                    inputs["ids"][0, 0] = 100 + number
                    with pytest.raises(InferenceServerException, match=rf"\[400\].*index {100 + number} "):
                        infer(client, "encoder", inputs)
                else:
                    result = infer(client, "encoder", inputs, bool(number % 2), request_id=f"{number}.{turn}")
                    assert result.get_response()["id"] == f"{number}.{turn}"
                    assert_same(arrays_of(result), run(inputs))

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(talk, range(CLIENTS)))
    found = metrics(port)
    assert (found["gpurt_requests_total200"], found["gpurt_requests_total400"]) == (CLIENTS * (TURNS - 1), CLIENTS)
    assert found["gpurt_batch_requests_sum"] == CLIENTS * TURNS >= 2 * found["gpurt_batch_requests_count"]


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def check_privacy(process):
    for each in (process, *process.children(recursive=True)):
        try:
            listening = [found.laddr.ip for found in each.net_connections() if found.status == psutil.CONN_LISTEN]
            command = " ".join(each.cmdline())
        except psutil.NoSuchProcess:
            continue
        assert "dashboard.py" not in command
        assert sum(not is_loopback(ip) for ip in listening) <= command.startswith("ray::ServeReplica"), command


def test_the_command(tmp_path):
    run = reference(path := save(tmp_path, ENCODER))
    options = "--name encoder --replicas 2 --pad ids --pad mask=0 --buckets 8,16 --max-delay-ms 200 --max-request-mb 1"
    with private_ray() as env, server([path, *options.split()], tmp_path / "log", env=env) as (process, port):
        with triton_client(port) as client:
            assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("encoder")
            assert not client.is_model_ready("other")
            assert [each["name"] for each in client.get_model_metadata("encoder")["inputs"]] == ["ids", "mask"]
            check_clients(port, run)
            with pytest.raises(InferenceServerException, match=r"\[413\]"):
                infer(client, "encoder", encoder_inputs(0, 2**20))
            assert send(port, "/v2/models/encoder/infer", b"{")[0] == 400
            check_privacy(process)

            victim, _ = replicas_of(process)
            victim.kill()
            for inputs in (encoder_inputs(seed, 5) for seed in range(4)):
                assert_same(arrays_of(infer(client, "encoder", inputs)), run(inputs))

        children = process.children(recursive=True)
        process.terminate()
        assert process.wait(300) == 0
        wait_for(lambda: not any(map(is_alive, children)), 120)


def run_two_nodes(folder):
    log = folder / "log"
    with private_ray() as env, running(["-m", "tests.ray.two_nodes"], log, env=env, cwd=folder) as process:
        assert process.wait(1200) == 0
    return log.read_text()


def test_a_job_on_two_nodes_survives_a_killed_worker(tmp_path):
    assert "The job was checked." in run_two_nodes(tmp_path)


@pytest.mark.network
@pytest.mark.skipif(os.environ.get("GPURT_TEST_CLUSTER") != "1", reason="takes minutes; set GPURT_TEST_CLUSTER=1")
def test_the_manual_and_joining_a_cluster(tmp_path):
    (tmp_path / "model.onnx").symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    assert "The manual was checked." in run_two_nodes(tmp_path)
