"""Classifies an image with a Paddle MobileNetV2, through ONNX Runtime on two threads.

python onnxruntime_mobilenet.py MODEL_FOLDER
"""

import sys

import numpy as np

from gpurt import inference


def classify(model_folder, image):
    config = inference.Config(model_folder)
    config.enable_onnxruntime()
    config.enable_ort_optimization()
    config.set_cpu_math_library_num_threads(2)
    print(config.summary())

    predictor = inference.create_predictor(config).clone()
    print(predictor.get_input_tensor_shape())
    inputs = predictor.get_input_handle("inputs")
    inputs.reshape(image.shape)
    inputs.copy_from_cpu(image)
    predictor.run()
    scores = predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()
    predictor.try_shrink_memory()
    return scores


if __name__ == "__main__":
    scores = classify(sys.argv[1], np.ones((1, 3, 224, 224), np.float32))
    print(f"The best of {scores.shape[1]} classes is {scores.argmax()}.")
