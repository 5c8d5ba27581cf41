"""Plants a fault in one kernel. Variables say which, so that a test and the self-check's process have the same one."""

import os
import re

from gpurt.build.self_check import trials
from tests.emulator import build

FAULTS = {
    "wrong": "if (blockIdx.x == 1) { await_turn(); return; }",  # The least size has no such block.
    "trap": "__trap();",
    "hang": 'for (;;) asm volatile("");',
}


def plant(set_attribute):
    """TEST_TRIALS is a pattern of the trials to keep. TEST_FAULT is such as "trap softmax"."""
    kept = [each for each in trials.TRIALS if re.search(os.environ.get("TEST_TRIALS", ""), each.name)]
    set_attribute(trials, "TRIALS", kept)
    if not os.environ.get("TEST_FAULT"):
        return
    fault, function = os.environ["TEST_FAULT"].split()
    main_text, read_with_headers = build.main_text, build.read_with_headers

    def with_fault(source):
        if source.function != function:
            return main_text(source)
        return f"#define PLANTED {FAULTS[fault]}\n{main_text(source)}"

    def with_place(path):
        body = rf"__global__[^{{;]*?\b{function}\([^{{;]*\{{"
        return {name: re.sub(body, r"\g<0> PLANTED", text) for name, text in read_with_headers(path).items()}

    set_attribute(build, "main_text", with_fault)
    set_attribute(build, "read_with_headers", with_place)
