"""Talks to a server that a test started."""

import contextlib
import http.client
import json

import tritonclient.http as triton
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.utils import np_to_triton_dtype


def send(port, path, body=None, headers=None):
    """The status, and the reply as JSON if it is that."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=300)) as connection:
        body = json.dumps(body) if isinstance(body, dict | list) else body
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        reply = connection.getresponse()
        content = reply.read()
        return reply.status, json.loads(content) if reply.getheader("Content-Type") == "application/json" else content


def triton_client(port):
    return triton.InferenceServerClient(f"127.0.0.1:{port}", connection_timeout=300, network_timeout=300)


def infer(client, model, arrays, binary=True, **options):
    inputs = [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array, binary)
        for name, array in arrays.items()
    ]
    return client.infer(model, inputs, **options)


def arrays_of(result):
    return {output["name"]: result.as_numpy(output["name"]) for output in result.get_response()["outputs"]}


def metrics(port):
    """By name, with the status code after it if there is one."""
    families = text_string_to_metric_families(send(port, "/metrics")[1].decode())
    return {each.name + each.labels.get("code", ""): each.value for family in families for each in family.samples}
