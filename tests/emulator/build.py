"""Compiles the emulated driver and kernels with g++, and keeps the results on disk."""

import functools
import hashlib
import importlib.util
import os
import platform
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpurt import Error
from gpurt.device.compiler import Binary, main_text, read_with_headers

HERE = Path(__file__).parent
COUNTERS = HERE / "counters"
CACHE = HERE.parents[1] / ".emulator_cache"

COMMON_FLAGS = ["-std=c++20", "-shared", "-fPIC", "-pipe", "-fvisibility=hidden", "-fno-strict-aliasing"]
DRIVER_FLAGS = ["-O3", "-Wall", "-Wno-psabi", "-fcf-protection=none", "-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic"]
KERNEL_FLAGS = [
    *("-O1", "-w", "-fno-math-errno", "-fno-plt", "-fno-exceptions", "-fno-rtti", "-fno-stack-protector"),
    # With no start-up files and no guards on statics, .bss holds only the __shared__ variables.
    *("-nostdlib", "-fno-threadsafe-statics", "-fno-gnu-unique", "-fno-asynchronous-unwind-tables"),
    *("-fsanitize=alignment,bounds", "-fsanitize-undefined-trap-on-error"),
]
# Each access in the source stays one access in the code: none is split, merged, moved or duplicated.
COUNTED_FLAGS = ["-Og", "-gdwarf-4", "-fno-tree-fre", "-fno-tree-sink", "-fno-sanitize=all", "-fsanitize=thread"]
_EXPORT = 'extern "C" __attribute__((visibility("default")))'


def build_driver(*extra_flags):
    names = sorted({path.name for path in (*HERE.glob("*.cpp"), *HERE.glob("*.h"))} - {"builtins.h", "ptx.h"})
    files = {name: (HERE / name).read_text() for name in names} | {"cuda.h": _cuda_header().read_text()}
    return _build(files, [*DRIVER_FLAGS, *extra_flags, "-I.", "driver.cpp", "grid.cpp", "-ldl", "-lm"])


def build_counters():
    files = {
        path.name: path.read_text() for path in (HERE / "runtime.h", COUNTERS / "hooks.h", COUNTERS / "counters.cpp")
    }
    return _build(files, ["-O2", "-Wall", "counters.cpp", "-ldl"])


def compile_kernels(sources, capability, counted=False):
    """Stands in for NVRTC. An image is the path of a shared library. A counted kernel reports to `counters`."""
    shared = {name: (HERE / name).read_text() for name in ("builtins.h", "runtime.h")}
    shared["ptx.cuh"] = (HERE / "ptx.h").read_text()
    flags = [*KERNEL_FLAGS, f"-D__CUDA_ARCH__={capability[0]}{capability[1]}0", "config.cpp", "-lgcc"]
    prelude, entry = '#include "builtins.h"\n', "plain_kernel"
    if counted:
        shared |= {name: (COUNTERS / name).read_text() for name in ("hooks.h", "counted.h")}
        flags += COUNTED_FLAGS
        prelude, entry = prelude + '#include "counted.h"\n', f"emulator::counted<{entry}>()"

    def build(source):
        texts = read_with_headers(source.file)
        files = {name: _check_launch_bounds(text) for name, text in texts.items()}
        kernel = f"{source.function}<Config>"
        files["config.cpp"] = (
            f"{prelude}{_check_launch_bounds(main_text(source))}"
            f'constexpr auto plain_kernel = emulator::describe<&{kernel}>("{source.function}", &{kernel});\n'
            f"{_EXPORT} constexpr emulator::Entry emulated_kernel = {entry};\n"
        )
        if source.cluster_blocks:
            files["config.cpp"] += f"{_EXPORT} const int emulated_cluster_blocks = {source.cluster_blocks};"
        return Binary(os.fsencode(_build(files | shared, flags)) + b"\0", source.function, "")

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(build, sources))


def _check_launch_bounds(text):
    """No C++ attribute can carry the bounds, so they are checked at the top of the kernel's body."""
    pattern = r"__launch_bounds__(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))[^{;]*\{"
    return re.sub(pattern, r"\g<0> emulator::check_launch_bounds\1;", text)


def _build(files, flags):
    command = ["g++", *COMMON_FLAGS, *_processor_flags(), *flags, "-o", "built.so"]
    key = hashlib.sha256(repr([_compiler_version(), command, sorted(files.items())]).encode()).hexdigest()
    library = CACHE / f"{key[:32]}.so"
    if not library.exists():
        CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            for name, text in files.items():
                Path(scratch, name).write_text(text)
            result = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
            if result.returncode:
                raise Error(f"g++ did not compile it:\n{result.stderr[:6000]}\n{files.get('config.cpp', '')}")
            Path(scratch, "built.so").replace(library)
    return library


@functools.cache
def _compiler_version():
    return subprocess.run(["g++", "--version"], capture_output=True, text=True, check=True).stdout + platform.machine()


@functools.cache
def _processor_flags():
    wanted = ["avx2", "fma", "f16c"]
    present = Path("/proc/cpuinfo").read_text().split()
    return [f"-m{feature}" for feature in wanted] if all(feature in present for feature in wanted) else []


def _cuda_header():
    wheels = importlib.util.find_spec("nvidia")
    for folder in wheels.submodule_search_locations if wheels else []:
        for header in sorted(Path(folder).glob("*/include/cuda.h")):
            return header
    raise Error('The emulator needs cuda.h and cuda-bindings. Install them with: pip install -e ".[cuda13]"')
