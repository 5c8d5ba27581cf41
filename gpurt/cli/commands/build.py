"""`gpurt build`."""

from dataclasses import replace
from typing import Annotated

import typer

from gpurt.cli import options
from gpurt.cli.terminal import print_lines, working
from gpurt.support import environment
from gpurt.support.errors import Error


def build(
    source: options.ModelSource,
    target: Annotated[str, typer.Option("--target", metavar="sm_90", help="The kind of GPU that will run it, or cpu.")],
    precision: options.Precision = "fp32",
    multiprocessors: Annotated[
        int | None,
        typer.Option("--multiprocessors", metavar="COUNT", min=1, help="The GPU's, if not the target's usual count."),
    ] = None,
    shapes: options.Ranges = None,
    calibration: options.Calibration = None,
    keep_fp32: options.KeepFp32 = None,
) -> None:
    """Fill the cache with a model's plan and kernels, so that its first load is warm. It needs no GPU.

    Give the options that the model will be loaded with. GPURT_CACHE_DIR names the cache.

    \b
    Example:
      gpurt build model.onnx --target sm_90 --precision fp16
    """
    profile = options.as_profile(shapes)
    # They import the runtime, which --help should not pay for.
    from gpurt.build import prebuilding
    from gpurt.build.architectures import find_architecture
    from gpurt.build.settings import choose_settings

    if target == "cpu":
        if multiprocessors is not None:
            raise Error("--multiprocessors describes a GPU, but the target is the CPU. Leave it out.")
        described, where = None, "the CPU"
    else:
        architecture = find_architecture(target)
        count = multiprocessors or architecture.multiprocessors
        described = prebuilding.as_tuned(replace(architecture.target, multiprocessors=count))
        where = f"{architecture.name} with {count} multiprocessors"
    settings = choose_settings(
        described or "cpu", precision, "native", profile, keep_fp32=keep_fp32 or (), calibration=calibration
    )
    with working("Planning and compiling"):
        kernels, obstacle = prebuilding.fill_cache(source, settings)
    lines = [f"Built for {where}, in {environment.cache_folder()}", f"Kernels: {kernels}"]
    print_lines([*lines, f"Plan: not cached, because {obstacle}" if obstacle else "Plan: cached"])
