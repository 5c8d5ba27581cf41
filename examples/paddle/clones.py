"""Gives each of eight threads a clone of one predictor, and a line of its own width.

python clones.py MODEL_FOLDER [--gpu]
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gpurt import inference


def read_line(predictor, image):
    predictor.get_input_handle(predictor.get_input_names()[0]).copy_from_cpu(image)
    for _ in range(3):
        predictor.run()
    return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()


def read_in_parallel(model_folder, images, use_gpu):
    config = inference.Config(model_folder)
    if use_gpu:
        config.enable_use_gpu(100, 0)
    parent = inference.create_predictor(config)
    clones = [parent.clone() for _ in images]
    with ThreadPoolExecutor(len(images)) as threads:
        results = threads.map(read_line, clones, images)
        del parent  # The clones keep the weights alive.
        return list(results)


if __name__ == "__main__":
    lines = [np.ones((1, 1, 48, 64 * count), np.float32) for count in range(1, 9)]
    print([scores.shape for scores in read_in_parallel(sys.argv[1], lines, "--gpu" in sys.argv)])
