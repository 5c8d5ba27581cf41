"""The free functions of `paddle.inference`."""

import importlib.metadata
import shutil
from collections.abc import Set
from pathlib import Path
from typing import Any

from gpurt.inference.enums import NUMPY_TYPES, DataType, PlaceType, PrecisionType, member
from gpurt.support.errors import Error
from gpurt.support.notices import say_once

_TENSORRT_PACKAGES = (
    *("tensorrt", "tensorrt-cu13", "tensorrt-cu12"),
    *("tensorrt-rtx", "tensorrt-rtx-cu13-bindings", "tensorrt-rtx-cu12-bindings"),
)


class XpuConfig:
    """Raises: it needs a Kunlun XPU."""

    def __init__(self) -> None:
        raise Error(
            "XpuConfig needs a Kunlun XPU, and gpurt runs on NVIDIA GPUs and CPUs. Use enable_use_gpu, or neither."
        )


def get_version() -> str:
    """gpurt's version."""
    return f"version: {importlib.metadata.version('gpurt')}\nruntime: gpurt\n"


def get_num_bytes_of_data_type(dtype: DataType) -> int:
    """The size of one element."""
    return NUMPY_TYPES[member(DataType, dtype)].itemsize


def get_trt_runtime_version() -> tuple[int, ...]:
    """The installed TensorRT's major, minor and patch numbers, or zeros."""
    for name in _TENSORRT_PACKAGES:
        try:
            return tuple(map(int, importlib.metadata.version(name).split(".")[:3]))
        except importlib.metadata.PackageNotFoundError:
            continue
    return (0, 0, 0)


def get_trt_compile_version() -> tuple[int, ...]:
    """The same, since gpurt is not compiled against TensorRT."""
    return get_trt_runtime_version()


def _get_phi_kernel_name(op_name: str) -> str:
    """Does nothing. It gives the name back, since gpurt has none of Paddle's kernels."""
    return op_name


def convert_to_mixed_precision(
    model_file: str,
    params_file: str,
    mixed_model_file: str,
    mixed_params_file: str,
    mixed_precision: PrecisionType,
    backend: PlaceType,
    keep_io_types: bool = True,
    black_list: Set[str] = frozenset(),
    **kwargs: Any,
) -> None:
    """Copies the files unchanged, with a warning: gpurt lowers precision at load, when `enable_use_gpu` asks for it."""
    if not keep_io_types:
        raise Error("gpurt changes precision at load. Pass it to enable_use_gpu, and call enable_low_precision_io.")
    for source, target in ((model_file, mixed_model_file), (params_file, mixed_params_file)):
        try:
            if source and Path(source).resolve() != Path(target).resolve():
                Path(target).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, target)
        except OSError as error:
            raise Error(f"Cannot copy {source} to {target}: {error.strerror}. Check both paths.") from error
    say_once("convert_to_mixed_precision copied the model unchanged. Pass the precision to enable_use_gpu.")
