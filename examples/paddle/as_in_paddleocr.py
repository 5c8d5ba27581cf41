"""Sets a predictor up with the calls that PaddleOCR makes. Only the import differs from a program for Paddle.

python as_in_paddleocr.py MODEL_FOLDER [--gpu] [--tensorrt]
"""

import os
import sys

import numpy as np

from gpurt import inference  # In place of: from paddle import inference


def create(model_folder, use_gpu, use_tensorrt=False):
    programs = (os.path.join(model_folder, f"inference.{suffix}") for suffix in ("json", "pdmodel"))
    config = inference.Config(next(filter(os.path.exists, programs)), os.path.join(model_folder, "inference.pdiparams"))
    if not use_gpu:
        config.disable_gpu()
        config.set_mkldnn_cache_capacity(10)
        config.enable_mkldnn()
        config.set_cpu_math_library_num_threads(10)
    else:
        config.enable_use_gpu(500, 0)
    if use_gpu and use_tensorrt:
        precision = inference.PrecisionType.Float32
        config.enable_tensorrt_engine(
            workspace_size=1 << 30,
            precision_mode=precision,
            max_batch_size=10,
            min_subgraph_size=3,
            use_calib_mode=False,
        )
        ranges = os.path.join(model_folder, "rec_trt_dynamic_shape.txt")
        if not os.path.exists(ranges):
            config.collect_shape_range_info(ranges)
        config.enable_tuned_tensorrt_dynamic_shape(ranges, True)
    config.enable_memory_optim()
    config.disable_glog_info()
    for name in ("conv_transpose_eltwiseadd_bn_fuse_pass", "matmul_transpose_reshape_fuse_pass"):
        config.delete_pass(name)
    config.switch_use_feed_fetch_ops(False)
    config.switch_ir_optim(True)
    return inference.create_predictor(config)


def read(predictor, images):
    line = predictor.get_input_handle(predictor.get_input_names()[0])
    (scores,) = map(predictor.get_output_handle, predictor.get_output_names())
    results = []
    for image in images:
        line.copy_from_cpu(image)
        predictor.run()
        results.append(scores.copy_to_cpu())
        predictor.try_shrink_memory()
    return results


if __name__ == "__main__":
    predictor = create(sys.argv[1], "--gpu" in sys.argv, "--tensorrt" in sys.argv)
    (declared,) = predictor.get_input_tensor_shape().values()
    print(read(predictor, [np.ones((1, declared[1], 48, 320), np.float32)])[0].shape)
