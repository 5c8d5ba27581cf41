"""Each function uses an application as its own manual does. The first run, on ONNX Runtime, exports what is needed."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import torch


def silero():
    from silero_vad import get_speech_timestamps, load_silero_vad

    time = np.arange(48_000) / 16_000
    phase = 2 * np.pi * np.cumsum(130 + 30 * np.sin(5 * time)) / 16_000
    vowel = sum(np.sin(k * phase) * np.exp(-(((k * 130 - 650) / 500) ** 2)) for k in range(1, 25))
    audio = torch.tensor(0.2 * vowel * (np.sin(9 * time) > 0), dtype=torch.float32)
    found = {}
    for opset in (15, 16):
        model = load_silero_vad(onnx=True, opset_version=opset)
        found[f"batch {opset}"] = model.audio_forward(torch.stack([audio, audio.flip(0)]), 16_000)
        spans = get_speech_timestamps(audio, model, threshold=float(found[f"batch {opset}"].mean()))
        found[f"spans {opset}"] = [[span["start"], span["end"]] for span in spans]
    return found | {"8 kHz": model.audio_forward(audio[::2], 8_000)}


def ultralytics():
    from PIL import Image
    from ultralytics import ASSETS, YOLO

    found = {}
    for name, options in (("yolo11n", {}), ("yolo11n-seg", {"dynamic": True})):
        if not Path(f"{name}.onnx").exists():
            torch.manual_seed(0)
            model = YOLO(f"{name}.yaml")  # Untrained, so its batch norms are fitted to keep the scores apart.
            for layer in model.model.modules():
                layer.momentum = 1.0
            photo = np.asarray(Image.open(ASSETS / "bus.jpg").resize((160, 160))) / np.float32(255)
            model.model.train()(torch.tensor(photo).permute(2, 0, 1)[None])
            model.export(format="onnx", imgsz=160, simplify=False, **options)
        photo = Image.open(ASSETS / "bus.jpg").resize((160, 160))
        (result,) = YOLO(f"{name}.onnx").predict(photo, imgsz=160, conf=1e-5, max_det=5)
        found[name] = result.boxes.data
    return found


def _exported(kind, name, **options):
    from transformers import AutoTokenizer

    if not Path("exported").exists():
        kind.from_pretrained(name, export=True).save_pretrained("exported")
    return kind.from_pretrained("exported", **options), AutoTokenizer.from_pretrained(name)


def optimum_features():
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    name, found = "Xenova/all-MiniLM-L6-v2", {}
    inputs = AutoTokenizer.from_pretrained(name)(["A cat.", "A longer sentence."], padding=True, return_tensors="pt")
    for binds in (False, True):
        model = ORTModelForFeatureExtraction.from_pretrained(
            name, subfolder="onnx", file_name="model.onnx", use_io_binding=binds
        )
        found[f"binds {binds}"] = model(**inputs).last_hidden_state
    return found


def _generated(kind, name, prompts):
    found = {}
    for binds in (False, True):
        model, tokenizer = _exported(kind, name, use_io_binding=binds)
        tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"
        inputs = tokenizer(prompts, padding=True, return_tensors="pt")
        found[f"greedy {binds}"] = model.generate(**inputs, max_new_tokens=12, do_sample=False)
        found[f"beams {binds}"] = model.generate(**inputs, max_new_tokens=6, num_beams=2, do_sample=False)
    return found


def optimum_generate():
    from optimum.onnxruntime import ORTModelForCausalLM

    return _generated(ORTModelForCausalLM, "distilbert/distilgpt2", ["The capital of France is", "Once"])


def optimum_seq2seq():
    from optimum.onnxruntime import ORTModelForSeq2SeqLM

    return _generated(ORTModelForSeq2SeqLM, "google-t5/t5-small", ["translate English to German: The house is old."])


if __name__ == "__main__":
    arrays = {key: np.asarray(value) for key, value in globals()[sys.argv[1]]().items()}
    np.savez("results.npz", runtime=onnxruntime.__name__, **arrays)
