"""The long run: python -m tests.fuzz --graphs 2000 [--device emulated]."""

import argparse
import contextlib
import sys
import traceback
from collections import Counter

from tests.emulator import install
from tests.fuzz.compare import check_graph


def main():
    parser = argparse.ArgumentParser(description="Compares gpurt with ONNX Runtime on random graphs.")
    parser.add_argument("--graphs", type=int, default=2000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--device", choices=("cpu", "emulated", "cuda"), default="cpu")
    parser.add_argument("--precision", choices=("fp32", "fp16"), default="fp32")
    options = parser.parse_args()
    emulated = options.device == "emulated"
    runs, failed = Counter(), []
    with install().plugged_in() if emulated else contextlib.nullcontext():
        for seed in range(options.first_seed, options.first_seed + options.graphs):
            try:
                runs += check_graph(seed, "cuda" if emulated else options.device, options.precision)
            except Exception:
                failed.append(seed)
                print(f"Seed {seed} failed:\n{traceback.format_exc(limit=-2)}", flush=True)
    print(f"{options.graphs} graphs on {options.device}, runs: {dict(runs)}, failed seeds: {failed}")
    return bool(failed)


sys.exit(main())
