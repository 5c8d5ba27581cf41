"""Runs a recogniser with PaddleX's own runner, which needs `pip install paddlex` but not Paddle.

python under_paddlex.py MODEL_FOLDER IMAGE.npy SCORES.npy [--gpu]
"""

import sys

import numpy as np

from gpurt import inference


def run(model_folder, image, use_gpu):
    inference.install_as_paddle()
    from paddlex.inference.models.runners.paddle_static.runner import PaddleStaticRunner

    options = {"device_type": "gpu" if use_gpu else "cpu"}
    (scores,) = PaddleStaticRunner("PP-OCRv5_mobile_rec", model_folder, "inference", options)([image])
    return scores


if __name__ == "__main__":
    np.save(sys.argv[3], run(sys.argv[1], np.load(sys.argv[2]), "--gpu" in sys.argv))
