import sys

import pytest

from gpurt.device import open_device
from gpurt.trt.cache import UserCache
from gpurt.trt.library import Library
from tests.trt import stand_in
from tests.trt.subject import Subject


@pytest.fixture(autouse=True)
def private_engine_cache(monkeypatch, tmp_path):
    """No test may find another's engines. Compiled kernels stay in the shared cache."""
    monkeypatch.setattr(UserCache, "for_user", classmethod(lambda cls, name: cls(tmp_path / name)))


@pytest.fixture
def subject(tmp_path_factory):
    return lambda build: Subject(build, tmp_path_factory.mktemp("model"))


@pytest.fixture
def install(monkeypatch, cuda):
    """Puts a stand-in under this module name, and hides any real TensorRT that would be preferred to it."""
    stand_in.teach_graphs_engines(monkeypatch)

    def install(name):
        library = stand_in.StandIn(name)
        monkeypatch.setitem(sys.modules, "tensorrt", None)
        monkeypatch.setitem(sys.modules, name, library)
        return library

    return install


@pytest.fixture
def full(install):
    """The stand-in as TensorRT 11."""
    return install("tensorrt")


@pytest.fixture
def rtx(install):
    """The stand-in as TensorRT for RTX. Each of its engines must pass the real builder too."""
    return install("tensorrt_rtx")


@pytest.fixture(params=["full", "rtx", pytest.param("real", marks=pytest.mark.tensorrt)])
def tensorrt(request, emulated):
    """Every TensorRT that can execute here."""
    if request.param != "real":
        return request.getfixturevalue(request.param)
    if emulated:
        pytest.skip("a real engine needs a real GPU")
    capability = open_device(0).capability
    if Library().is_rtx and capability[0] in (9, 10, 11):
        pytest.skip(f"TensorRT for RTX does not support compute capability {capability}")
    return None


@pytest.fixture
def warnings(caplog):
    return lambda: [record.getMessage() for record in caplog.records if record.name == "gpurt"]
