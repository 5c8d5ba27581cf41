"""A program that knows nothing of gpurt. It ranks sentences by their likeness to a question.

pip install fastembed
gpurt exec examples/onnxruntime/search_with_fastembed.py "Where is my pet?"
"""

import sys

from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

MODEL = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The train to Lyon leaves at noon.",
    "A cat is asleep on the warm windowsill, and will not be moved.",
    "Whisk the eggs before you add the flour.",
]

TextEmbedding.add_custom_model(MODEL, PoolingType.MEAN, normalization=True, sources=ModelSource(hf=MODEL), dim=384)
question, *answers = TextEmbedding(MODEL).embed([sys.argv[1], *SENTENCES])
for score, sentence in sorted(zip([question @ each for each in answers], SENTENCES, strict=True), reverse=True):
    print(f"{score:.5f} {sentence}")
