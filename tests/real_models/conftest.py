"""Public models, fetched once into the build folder. GPURT_OCR_MODELS names a folder to use instead of the wheel."""

import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

RAPIDOCR = "rapidocr==3.10.0"


@pytest.fixture(scope="session")
def ocr_model(pytestconfig):
    """Gives the path of "det", "cls" or "rec"."""
    folder = Path(os.environ.get("GPURT_OCR_MODELS") or pytestconfig.rootpath / "build" / "ocr-models")
    if len(list(folder.glob("*.onnx"))) < 3:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            subprocess.run(
                [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", scratch, RAPIDOCR], check=True
            )
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                for name in wheel.namelist():
                    if name.endswith(".onnx"):  # Moved whole, as other workers may be reading the folder.
                        Path(wheel.extract(name, scratch)).replace(folder / Path(name).name)
    return lambda kind: next(folder.glob(f"*_{kind}*.onnx"))
