"""MaxPool and AveragePool over images. The global pools are reductions."""

from gpurt.graph.facts import Operation
from gpurt.graph.geometry.windows import windows
from gpurt.kernels_cuda.conv.window import window_config
from gpurt.kernels_cuda.image.image import image_launches
from gpurt.kernels_cuda.launch.launcher import launcher, needs_floats
from gpurt.kernels_cuda.launch.site import Site
from gpurt.plan.steps import Launch


def _declines(operation: Operation) -> str | None:
    if operation.rank() != 4:
        return f"its kernel pools over 2 axes, not {operation.rank() - 2}"
    if operation.needs_output(1):
        return "its kernel does not give the indices of the maxima"
    return needs_floats(operation)


@launcher("MaxPool", "AveragePool", declines=_declines, takes_epilogue=True)
def pool(site: Site) -> list[Launch]:
    y, x = windows(site)
    return image_launches(
        site,
        "image/pooling.cu",
        "pool",
        (y.before, y.after, x.before, x.after),
        scattered=False,
        largest=site.op_type == "MaxPool",
        counts_padding=bool(site.attribute("count_include_pad")),
        **window_config((y, x)),
    )
