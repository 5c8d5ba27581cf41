import pytest

from gpurt import inference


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
