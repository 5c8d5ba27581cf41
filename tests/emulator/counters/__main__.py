"""Runs a model once on the emulated H100, and lists the lines with the most bank conflicts and wasted sectors."""

import argparse
from collections import Counter

import gpurt
from gpurt.cli import samples
from tests.emulator import install
from tests.emulator.counters import counting

parser = argparse.ArgumentParser("python -m tests.emulator.counters", description=__doc__)
parser.add_argument("model")
parser.add_argument("--shape", action="append", metavar="NAME=1x3x64x64")
parser.add_argument("--precision", default="fp16")
parser.add_argument("--lines", type=int, default=12, help="how many to show of each memory")
options = parser.parse_args()

inputs = samples.complete(samples.inputs_of(options.model), {}, samples.parse_shapes(options.shape))
with install().plugged_in(), counting(install()) as accesses:
    gpurt.load(options.model, "cuda", precision=options.precision)(**inputs)

for is_shared, unit in ((True, "wavefronts of shared memory"), (False, "sectors of global memory")):
    excess, needed = Counter(), Counter()
    for each in accesses:
        if each.is_shared == is_shared:
            where = f"{each.kernel}, {each.line}: {each.kind} of {each.bytes}{', main loop' * each.is_in_main_loop}"
            excess[where] += each.excess
            needed[where] += each.needed
    print(f"\n{needed.total():,} {unit} were needed, and {excess.total():,} more were spent.")
    for where, count in (+excess).most_common(options.lines):
        print(f"{count:12,} {1 + count / needed[where]:6.2f} x  {where}")
