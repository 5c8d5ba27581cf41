"""A drop-in for `paddle.inference`: `from gpurt import inference`."""

from gpurt.inference.as_paddle import install_as_paddle
from gpurt.inference.config import Config
from gpurt.inference.enums import DataType, PlaceType, PrecisionType
from gpurt.inference.functions import (
    XpuConfig,
    _get_phi_kernel_name,
    convert_to_mixed_precision,
    get_num_bytes_of_data_type,
    get_trt_compile_version,
    get_trt_runtime_version,
    get_version,
)
from gpurt.inference.predictor import Predictor, PredictorPool, create_predictor
from gpurt.inference.tensor import Tensor

__all__ = [
    "Config",
    "DataType",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "XpuConfig",
    "_get_phi_kernel_name",
    "convert_to_mixed_precision",
    "create_predictor",
    "get_num_bytes_of_data_type",
    "get_trt_compile_version",
    "get_trt_runtime_version",
    "get_version",
    "install_as_paddle",
]
