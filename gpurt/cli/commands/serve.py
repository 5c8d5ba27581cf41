"""`gpurt serve`."""

import importlib.util
from typing import Annotated, Any

import typer

from gpurt.cli import options
from gpurt.support.environment import ray_address
from gpurt.support.errors import Error
from gpurt.tools.serving.limits import Limits

_LIBRARIES = ("uvicorn", "starlette", "prometheus_client")


def serve(
    source: options.ModelSource,
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="The model's name in URLs.")] = "model",
    port: Annotated[int, typer.Option("--port", metavar="N", min=0, max=65535, help="0 takes a free one.")] = 8000,
    host: Annotated[
        str, typer.Option("--host", metavar="ADDRESS", help="0.0.0.0 lets other machines in, with no password.")
    ] = "127.0.0.1",
    replicas: Annotated[
        int | None, typer.Option("--replicas", metavar="N", help="By default one for each GPU, or else one.")
    ] = None,
    device: options.Device = "auto",
    precision: options.Precision = "fp32",
    backend: options.Backend = "native",
    shapes: options.Ranges = None,
    calibration: options.Calibration = None,
    keep_fp32: options.KeepFp32 = None,
    max_batch: Annotated[
        int, typer.Option("--max-batch", metavar="ROWS", help="The most rows to join in a batch.")
    ] = Limits.max_batch,
    max_delay_ms: Annotated[
        float, typer.Option("--max-delay-ms", metavar="MS", help="How long a request waits for others of its size.")
    ] = Limits.max_delay_ms,
    max_queue: Annotated[
        int, typer.Option("--max-queue", metavar="N", help="Requests held at once. Further ones get 503.")
    ] = Limits.max_queue,
    max_request_mb: Annotated[
        float, typer.Option("--max-request-mb", metavar="MIB", help="A larger request gets 413.")
    ] = Limits.max_request_mb,
    max_json_mb: Annotated[
        float, typer.Option("--max-json-mb", metavar="MIB", help="The most JSON in a request, or in a reply.")
    ] = Limits.max_json_mb,
    max_seconds: Annotated[
        float, typer.Option("--max-seconds", metavar="SECONDS", help="A request that takes longer ends with 504.")
    ] = Limits.max_seconds,
    pad: Annotated[
        list[str] | None,
        typer.Option("--pad", metavar="NAME[=VALUE]", help="An input to pad, by default with 0. Repeat for each."),
    ] = None,
    buckets: Annotated[
        str | None, typer.Option("--buckets", metavar="N,N,...", help="Lengths to pad to. By default 16,32,...,512.")
    ] = None,
    pad_axis: Annotated[
        int | None, typer.Option("--pad-axis", metavar="AXIS", help="The axis to pad, if several are open.")
    ] = None,
) -> None:
    """Serve a model over HTTP with the Open Inference Protocol (KServe v2).

    One replica runs in this process. Several run on Ray Serve, here or on the cluster at RAY_ADDRESS. Ctrl-C stops it.

    \b
    Examples:
      gpurt serve model.onnx --name encoder --port 8000
      gpurt serve model.onnx --replicas 2 --pad input_ids --pad attention_mask --buckets 32,128
    """
    args = {
        "model": source,
        "name": name,
        "replicas": replicas,
        "device": device,
        "precision": precision,
        "backend": backend,
        "shapes": options.as_profile(shapes) or None,
        "calibration": calibration,
        "keep_fp32": keep_fp32 or (),
        "max_batch": max_batch,
        "max_delay_ms": max_delay_ms,
        "max_queue": max_queue,
        "max_request_mb": max_request_mb,
        "max_json_mb": max_json_mb,
        "max_seconds": max_seconds,
        "pad": _pad_values(pad or []),
        "buckets": None if buckets is None else _lengths(buckets),
        "pad_axis": pad_axis,
    }
    _serve(args, host, port)


def _serve(args: dict[str, Any], host: str, port: int) -> None:
    if missing := [name for name in _LIBRARIES if not importlib.util.find_spec(name)]:
        raise Error(f'gpurt serve needs {missing[0]}, which is not installed. Run: pip install "gpurt[serve]"')
    # They import the runtime, which --help should not pay for.
    from gpurt.device.choosing import count_gpus
    from gpurt.tools.serving.server import listen, serve_here, until_stopped
    from gpurt.tools.serving.service import Service

    device, replicas = args["device"], args["replicas"]
    names_a_gpu = device.startswith("cuda:")
    is_alone = replicas == 1 or (replicas is None and (device == "cpu" or names_a_gpu or count_gpus() <= 1))
    with listen(host, port) as listener, until_stopped():
        if is_alone and not ray_address():
            serve_here(Service.of(args | {"device": "cuda"} if names_a_gpu else args), listener, device)
        else:
            from gpurt.ray.server import serve_on_ray

            serve_on_ray(Service.of(args), listener)


def _pad_values(arguments: list[str]) -> dict[str, float]:
    texts = options.assignments("--pad", "NAME[=VALUE]", [each if "=" in each else f"{each}=0" for each in arguments])
    try:
        return {name: int(text) if text.lstrip("-").isdecimal() else float(text) for name, text in texts.items()}
    except ValueError:
        raise Error(f"--pad takes NAME or NAME=VALUE, where the value is a number, but found {arguments}.") from None


def _lengths(text: str) -> list[int]:
    try:
        return [int(length) for length in text.split(",")]
    except ValueError:
        raise Error(f"--buckets takes lengths such as 32,64,128, but found {text!r}.") from None
