"""RapidOCR as it is, on gpurt.

pip install rapidocr
python examples/onnxruntime/read_with_rapidocr.py page.png
"""

import sys

import gpurt.onnxruntime

gpurt.onnxruntime.install(device="auto")  # RapidOCR itself would ask for the CPU.

from rapidocr import RapidOCR  # noqa: E402 - it must find gpurt under ONNX Runtime's name.

result = RapidOCR()(sys.argv[1])
for text, score in zip(result.txts or (), result.scores or (), strict=True):
    print(f"{score:.4f} {text}")
