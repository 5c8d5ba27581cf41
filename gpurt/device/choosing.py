"""From the device that a user names to a GPU, or to the CPU."""

import re

from gpurt.device import driver
from gpurt.device.device import Device, open_device
from gpurt.support.errors import Error
from gpurt.support.notices import say_once

_ASKED = "A GPU was asked for, but "  # How the device's errors start. With "auto", none was.


def count_gpus() -> int:
    """It opens none of them."""
    try:
        driver.start()
        return driver.check(driver.api.cuDeviceGetCount(), "count the GPUs")
    except Error:
        return 0


def find_device(device: str) -> Device | None:
    """None stands for the CPU."""
    if device == "cpu":
        return None
    if device == "auto":
        try:
            gpu = open_device(0)
        except Error as error:
            say_once(f"gpurt is running on the CPU, because {str(error).removeprefix(_ASKED)}")
            return None
        say_once(f"gpurt is running on cuda:0 ({gpu.name}).")
        return gpu
    if not isinstance(device, str) or not (match := re.fullmatch(r"cuda(?::([0-9]{1,4}))?", device)):
        raise Error(f"Expected device to be 'auto', 'cpu', 'cuda' or one such as 'cuda:1', but found {device!r}.")
    return open_device(int(match[1] or 0))
