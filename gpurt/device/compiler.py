"""Kernel sources to machine code, through NVRTC, which needs no driver."""

import functools
import importlib
import importlib.resources
import json
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..support.errors import Error
from . import driver
from .cache import DiskCache
from .source import KernelSource

_PATIENCE_SECONDS = 1.0
_TEGRAS = {72, 87, 88, 101}
_INCLUDE = re.compile(r'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)


@dataclass(frozen=True)
class Binary:
    image: bytes
    symbol: str  # The kernel's mangled name.
    log: str  # Warnings, and the assembler's count of registers and spills.


@dataclass(frozen=True)
class Usage:
    """What one thread of a kernel holds, and the shared memory that its source declares."""

    registers: int
    spill_bytes: int
    stack_bytes: int  # Spills, and local arrays that could not live in registers.
    static_shared_bytes: int

    @classmethod
    def in_log(cls, log: str) -> "Usage":
        phrases = ("registers", "bytes spill stores", "bytes stack frame", "bytes smem")
        return cls(*(max(map(int, re.findall(rf"(\d+) {phrase}", log)), default=0) for phrase in phrases))


def compile_kernels(sources: Sequence[KernelSource], capability: tuple[int, int]) -> list[Binary]:
    """For the driver to load."""
    return _binaries(sources, capability)


def measure_kernels(sources: Sequence[KernelSource], capability: tuple[int, int]) -> list[Usage]:
    return [Usage.in_log(binary.log) for binary in _binaries(sources, capability)]


def _binaries(sources: Sequence[KernelSource], capability: tuple[int, int]) -> list[Binary]:
    if not sources:
        return []
    options = _options(capability)
    files = {path: read_with_headers(path) for path in {source.file for source in sources}}
    cache = DiskCache.for_user("kernels")

    def build(source: KernelSource) -> Binary:
        texts = files[source.file]
        key = json.dumps([version(), options, source.function, main_text(source), texts])
        if entry := cache.read(key):
            symbol, log, image = entry.split(b"\0", 2)
            return Binary(image, symbol.decode(), log.decode())
        binary = _compile(source, texts, options)
        cache.write(key, b"\0".join([binary.symbol.encode(), binary.log.encode(), binary.image]))
        return binary

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:  # NVRTC releases the GIL.
        binaries = list(_with_progress(pool.map(build, sources), len(sources)))
    cache.trim()
    return binaries


def _with_progress(binaries: Iterator[Binary], total: int) -> Iterator[Binary]:
    """A bar appears only on a terminal, and only once the wait is long enough to notice."""
    start = time.monotonic()
    can_show = sys.stderr is not None and sys.stderr.isatty() and not driver.IS_EXPORTED  # That has no rich.
    for done, binary in enumerate(binaries, 1):
        yield binary
        if can_show and time.monotonic() - start > _PATIENCE_SECONDS:
            from rich.console import Console
            from rich.progress import track

            console = Console(stderr=True)
            yield from track(binaries, "Compiling kernels", total, done, console=console, transient=True)


def main_text(source: KernelSource) -> str:
    return f'#include "{source.file.name}"\n{source.definitions}\n'


def read_with_headers(path: Path) -> dict[str, str]:
    """The text of a file and of all that it includes, by name. A header lies beside it, or is one of gpurt's own.

    The compiler gets these from memory, so the cache key covers exactly what it saw, wherever the files live.
    """
    texts: dict[str, str] = {}
    pending = [path.name]
    while pending:
        name = pending.pop()
        if name not in texts:
            beside = path.parent / name
            file = beside if beside.exists() else importlib.resources.files("gpurt.kernels_cuda") / "include" / name
            texts[name] = file.read_text(encoding="utf-8")
            pending += _INCLUDE.findall(texts[name])
    return texts


@functools.cache
def version() -> tuple[int, int]:
    status, major, minor = _nvrtc().nvrtcVersion()
    _check((status,))
    return major, minor


def _nvrtc() -> Any:
    try:
        nvrtc = importlib.import_module("cuda.bindings.nvrtc")
        nvrtc.nvrtcVersion()  # The library itself loads at the first call.
    except (ImportError, RuntimeError, OSError) as error:
        raise driver.missing_package("NVRTC") from error
    return nvrtc


def _options(capability: tuple[int, int]) -> list[str]:
    # Machine code runs on later minor versions of its own major version, unless it is for a Tegra.
    major, minor = capability
    listed = set(_check(_nvrtc().nvrtcGetSupportedArchs())) - (_TEGRAS - {10 * major + minor})
    usable = [known for known in listed if 0 <= known - 10 * major <= minor]
    if not usable:
        raise Error(
            f"NVRTC {version()[0]}.{version()[1]} cannot compile for compute capability {major}.{minor}. "
            f"Install a newer one with: {driver.pip_line()} --upgrade --upgrade-strategy eager"
        )
    architecture = "sm_90a" if capability == (9, 0) else f"sm_{max(usable)}"
    options = [f"--gpu-architecture={architecture}", "--std=c++20", "-default-device", "--ptxas-options=-v"]
    if version() >= (12, 9):
        options.append("--no-cache")  # NVRTC's own cache would start the driver, and double ours.
    return options


def _compile(source: KernelSource, files: dict[str, str], options: list[str]) -> Binary:
    nvrtc = _nvrtc()
    expression = f"{source.function}<Config>".encode()
    texts, names = [text.encode() for text in files.values()], [name.encode() for name in files]
    program = _check(nvrtc.nvrtcCreateProgram(main_text(source).encode(), b"config.cu", len(files), texts, names))
    try:
        _check(nvrtc.nvrtcAddNameExpression(program, expression))
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        written = bytearray(_check(nvrtc.nvrtcGetProgramLogSize(program)))
        _check(nvrtc.nvrtcGetProgramLog(program, written))
        log = written.replace(b"\0", b"").decode(errors="replace")
        if status:
            raise Error(
                f"{source.function} in {source.file.name} did not compile ({status.name}, {options[0]}):\n"
                f"{log}\nIts definitions were:\n{source.definitions}"
            )
        image = bytearray(_check(nvrtc.nvrtcGetCUBINSize(program)))
        _check(nvrtc.nvrtcGetCUBIN(program, image))
        return Binary(bytes(image), _check(nvrtc.nvrtcGetLoweredName(program, expression)).decode(), log)
    finally:
        _check(nvrtc.nvrtcDestroyProgram(program))


def _check(result: tuple[Any, ...]) -> Any:
    if result[0]:
        raise Error(f"NVRTC failed with {result[0].name}. Reinstall it with: {driver.pip_line()} --force-reinstall")
    return result[-1]
