"""The emulator catches misuse of bulk copies and wgmma."""

from pathlib import Path

import numpy as np
import pytest

from gpurt import Error
from gpurt.device import open_device
from tests.device.harness import run, source

FILE = Path(__file__).with_name("hopper_faults.cu")
REPORTED = {
    "skips_the_reset": "not initialised",
    "skips_the_proxy_fence": "no fence.proxy.async",
    "awaits_the_wrong_phase": "bulk copy running",
    "awaits_twice": "deadlock",
    "never_awaits": "bulk copy running",
    "overwrites_an_operand": "changed under a running wgmma",
    "skips_the_wgmma_fence": "without wgmma.fence",
    "expects_no_bytes": "bulk copy running",
    "leaves_one_running": "ended with a wgmma running",
    "never_waits": "ended with a wgmma running",
}


def run_planted(fault):
    kernel = source("planted", f"static constexpr Fault fault = Fault::{fault};", FILE)
    ones = np.ones((64, 64), np.float16)
    return run(open_device(0), kernel, np.zeros(128, np.float32), ones, threads=128, shared=14 << 10)


def test_no_fault_gives_the_product(emulator):
    assert (run_planted("none") == 16).all()


@pytest.mark.parametrize("fault", REPORTED)
def test_fault_is_reported(emulator, fault):
    with pytest.raises(Error, match=REPORTED[fault]):
        run_planted(fault)


def test_sums_are_not_there_before_the_wait(emulator):
    assert (run_planted("reads_sums_early") == 0).all()
