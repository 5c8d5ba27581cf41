"""Runs images of 3x3 to 10x10 in one TensorRT engine, and a larger one on gpurt's own kernels.

python tensorrt_profile.py MODEL_FOLDER
"""

import sys

import numpy as np

from gpurt import inference


def create(model_folder):
    config = inference.Config(model_folder)
    config.enable_use_gpu(100, 0)
    config.enable_tensorrt_engine(1 << 30, 1, 1, inference.PrecisionType.Float32, False, True)
    config.set_trt_dynamic_shape_info({"image": [1, 1, 3, 3]}, {"image": [1, 1, 10, 10]}, {"image": [1, 1, 3, 3]})
    return inference.create_predictor(config)


def run(predictor, image):
    predictor.get_input_handle("image").copy_from_cpu(image)
    predictor.run()
    return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()


if __name__ == "__main__":
    predictor = create(sys.argv[1])
    print(predictor.explain())
    for side in range(3, 12):
        print(side, run(predictor, np.ones((1, 1, side, side), np.float32)).shape)
