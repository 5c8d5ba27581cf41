import pytest

from gpurt.device import open_device


@pytest.fixture
def device(cuda):
    """The first GPU, active for the whole test."""
    device = open_device(0)
    with device.activate():
        yield device
