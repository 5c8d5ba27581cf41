"""`gpurt serve`."""

from typing import Annotated

import typer

from gpurt.cli import options
from gpurt.support.errors import Error
from gpurt.tools.serving.limits import Limits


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
    """Serve a model over HTTP with the Open Inference Protocol (KServe v2), on Ray Serve.

    It starts Ray on this machine, or joins the cluster at RAY_ADDRESS. Ctrl-C stops it.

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
        "pad": _pad_values(pad or []),
        "buckets": None if buckets is None else _lengths(buckets),
        "pad_axis": pad_axis,
    }
    from gpurt.ray.server import serve_until_stopped  # It imports the runtime, which --help should not pay for.

    serve_until_stopped(args, host, port)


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
