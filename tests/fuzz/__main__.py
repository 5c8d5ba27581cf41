"""The long run: python -m tests.fuzz --graphs 2000 [--device emulated]."""

import argparse
import contextlib
import logging
import sys
import traceback
from collections import Counter

from tests.emulator import install
from tests.fuzz.compare import check_graph


def main():
    parser = argparse.ArgumentParser(description="Compares gpurt with ONNX Runtime on random graphs.")
    parser.add_argument("--graphs", type=int, default=2000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--step", type=int, default=1, help="2 draws only one of the two kinds of graph")
    parser.add_argument("--device", choices=("cpu", "emulated", "cuda"), default="cpu")
    parser.add_argument("--precision", choices=("fp32", "fp16", "bf16"), default="fp32")
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # Many graphs give infinity or NaN by right.
    emulated = options.device == "emulated"
    runs, failed = Counter(), []
    with install().plugged_in() if emulated else contextlib.nullcontext():
        for seed in range(options.first_seed, options.first_seed + options.graphs * options.step, options.step):
            try:
                runs += check_graph(seed, "cuda" if emulated else options.device, options.precision)
            except Exception as error:
                failed.append(seed)
                print(f"Seed {seed} failed: {''.join(traceback.format_exception_only(error))}", flush=True)
    print(*(f"{count:8d} {verdict}" for verdict, count in runs.most_common()), sep="\n")
    print(f"{options.graphs} graphs on {options.device}, failed seeds: {failed}")
    return bool(failed)


sys.exit(main())
