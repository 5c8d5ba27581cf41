"""The benchmark's networks as ONNX files, exported once and cached. `python -m bench.export` makes them all."""

import hashlib
from pathlib import Path

import torch
import torchvision
import transformers

from bench import networks

FOLDER = Path(__file__).resolve().parents[1] / "build" / "bench-models"


def exported(name: str) -> Path:
    path = FOLDER / f"{name}.onnx"
    stamp = path.with_suffix(".stamp")
    if not (path.exists() and stamp.exists() and stamp.read_text() == _fingerprint()):
        FOLDER.mkdir(parents=True, exist_ok=True)
        stamp.unlink(missing_ok=True)
        _export(name, path)
        stamp.write_text(_fingerprint())
    return path


def _fingerprint() -> str:
    """Of all that decides the weights. The peers rebuild them from the seed, and must get the same ones."""
    versions = f"{torch.__version__} {torchvision.__version__} {transformers.__version__}"
    return hashlib.sha256(versions.encode() + Path(networks.__file__).read_bytes()).hexdigest()


def _export(name: str, path: Path) -> None:
    network = networks.NETWORKS[name]
    # The exporter would take a batch of 1 to be fixed.
    example = network.inputs(2, network.size, 0)
    torch.onnx.export(
        networks.build(name),
        tuple(map(torch.from_numpy, example.values())),
        path,
        input_names=list(example),
        output_names=["output"],
        dynamic_shapes=tuple(dict(network.open_axes) for _ in example),
        dynamo=True,
        external_data=False,
        verbose=False,
    )


if __name__ == "__main__":
    for each in networks.NETWORKS:
        print(exported(each))
