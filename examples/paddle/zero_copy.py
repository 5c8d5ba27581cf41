"""Feeds a recogniser that is stored as __model__ and __params__, once by copy and once in place.

python zero_copy.py MODEL_FOLDER [--gpu]
"""

import os
import sys

import numpy as np

from gpurt import inference


def recognize(model_folder, image, use_gpu):
    """Gives the scores of both runs, as views of the output where it lives."""
    config = inference.Config(os.path.join(model_folder, "__model__"), os.path.join(model_folder, "__params__"))
    if use_gpu:
        config.enable_use_gpu(100, 0)
    config.switch_use_feed_fetch_ops(False)
    predictor = inference.create_predictor(config)
    line = predictor.get_input_handle(predictor.get_input_names()[0])
    scores = predictor.get_output_handle(predictor.get_output_names()[0])

    line.reshape(image.shape)
    line.mutable_data(inference.PlaceType.CPU)[...] = image
    predictor.zero_copy_run()
    in_place = scores.data()

    line.copy_from_cpu(image)
    predictor.zero_copy_run()
    print(f"{scores.name()}: {scores.shape()} on the {scores.place().name}")
    return in_place, scores.data()


if __name__ == "__main__":
    recognize(sys.argv[1], np.ones((1, 1, 48, 512), np.float32), "--gpu" in sys.argv)
