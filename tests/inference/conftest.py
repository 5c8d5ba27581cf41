import tarfile
from pathlib import Path

import pytest

from gpurt import inference

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="session")
def exports(tmp_path_factory):
    """The folder of each version's models, with Paddle's results in each model's expected.npz."""
    folders = {}
    for path in FIXTURES.glob("paddle-*.tar.xz"):
        folder = folders["desc" if path.name.startswith("paddle-2") else "pir"] = tmp_path_factory.mktemp("模型 files")
        with tarfile.open(path) as archive:
            for member in archive:
                (folder / member.name).parent.mkdir(exist_ok=True)
                (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folders


@pytest.fixture(params=["desc", "pir"])
def exported(request, exports):
    return exports[request.param]


@pytest.fixture(params=[False, True], ids=["cpu", "gpu"])
def use_gpu(request):
    if request.param:
        request.getfixturevalue("cuda")
    return request.param


@pytest.fixture
def config(exports, use_gpu):
    """Of the recogniser, whose input `image` is [batch, 1, 48, width]."""
    config = inference.Config(exports["pir"] / "recognizer")
    if use_gpu:
        config.enable_use_gpu(100, 0)
    return config
