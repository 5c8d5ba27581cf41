"""Real NVRTC and the disk cache. None of this needs a driver."""

import os
from pathlib import Path

import pytest

from gpurt import Error
from gpurt.device import compiler
from gpurt.device.cache import DiskCache
from tests.device.harness import source
from tests.emulator import compile_with_nvrtc
from tests.nvrtc import assert_compiles


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "模型 cache"
    folder.mkdir()
    (folder / "value.cuh").write_text("constexpr int value = 1;")
    (folder / "own.cu").write_text(
        '#include "common.cuh"\n#include "value.cuh"\n'
        "template <class Config> __global__ void fill(half* out) { *out = convert<half>(value); }"
    )
    monkeypatch.setenv("GPURT_CACHE_DIR", str(folder))
    return folder


@pytest.fixture
def build(folder, monkeypatch):
    """Gives the machine code, and whether NVRTC ran."""
    calls, real = [], compiler._compile
    monkeypatch.setattr(compiler, "_compile", lambda *arguments: calls.append(1) or real(*arguments))

    def build(config="", capability=(8, 0)):
        calls.clear()
        (binary,) = compile_with_nvrtc([source("fill", config, folder / "own.cu")], capability)
        return binary, bool(calls)

    return build


def test_only_a_change_rebuilds(build, folder, monkeypatch):
    first, compiled = build()
    assert compiled
    assert build() == (first, False)
    assert build(config="int other;")[1]
    assert build(capability=(9, 0))[1]
    (folder / "value.cuh").write_text("constexpr int value = 2;")
    assert build()[0].image != first.image
    major, minor = compiler.version()
    monkeypatch.setattr(compiler, "version", lambda: (major, minor + 1))
    assert build()[1]


@pytest.mark.parametrize("damage", [lambda entry: b"", lambda entry: entry[:-9], lambda entry: entry[:-1] + b"?"])
def test_a_damaged_entry_is_rebuilt(build, folder, damage):
    first, _ = build()
    (entry,) = (folder / "kernels").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    again, compiled = build()
    assert compiled
    assert (again.symbol, len(again.image)) == (first.symbol, len(first.image))
    assert not build()[1]


def test_an_unusable_folder_does_not_stop_a_run(build, folder):
    (folder / "kernels").write_text("a file is in the way")
    assert build()[1]
    assert build()[1]


def test_a_full_disk_leaves_nothing_behind(build, folder, monkeypatch):
    def write_half(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_half)
    assert build()[1]
    assert list((folder / "kernels").iterdir()) == []


def test_the_cache_drops_what_was_used_longest_ago(tmp_path):
    cache = DiskCache(tmp_path, max_bytes=2500)
    (tmp_path / "foreign").write_bytes(bytes(5000))
    for key in "ab":
        cache.write(key, bytes(1000))
    for path in tmp_path.iterdir():
        os.utime(path, (1, 1))
    cache.read("a")
    cache.write("c", bytes(1000))
    cache.trim()
    assert [cache.read(key) is not None for key in "abc"] == [True, False, True]
    assert (tmp_path / "foreign").exists()


def test_errors_carry_the_log(build):
    with pytest.raises(Error, match=r'(?s)fill in own.cu did not compile.*"nonsense" is undefined'):
        build(config="nonsense field;")
    with pytest.raises(Error, match=r"cannot compile for compute capability 99\.0"):
        build(capability=(99, 0))


def test_a_newer_minor_version_takes_older_code(build):
    assert "sm_75" in build(capability=(7, 9))[0].log
    assert "sm_90a" in build(capability=(9, 0))[0].log


def test_the_compile_check_sees_spills(folder):
    (folder / "greedy.cu").write_text("""
template <class Config> __global__ void __launch_bounds__(1024) greedy(volatile float* x) {
    float held[Config::count];
    _Pragma("unroll") for (int i = 0; i < Config::count; ++i) held[i] = x[i];
    _Pragma("unroll") for (int i = 0; i < Config::count; ++i) x[i] = held[Config::count - 1 - i];
}""")
    sources = [source("greedy", f"static constexpr int count = {count};", folder / "greedy.cu") for count in (8, 100)]
    small, large = assert_compiles(sources, [(9, 0)]).values()
    assert small.spilled_bytes == 0 < large.spilled_bytes
    assert small.registers < large.registers <= 64


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_long_wait_shows_a_bar_only_on_a_terminal(is_terminal, folder, monkeypatch, capsys):
    monkeypatch.setattr(compiler, "_PATIENCE_SECONDS", -1)
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    sources = [source("fill", f"static constexpr int form = {form};", folder / "own.cu") for form in range(3)]
    assert len(compile_with_nvrtc(sources, (8, 0))) == 3
    assert ("Compiling kernels" in capsys.readouterr().err) == is_terminal


@pytest.mark.parametrize(
    ("capability", "architecture"),
    [((10, 3), "sm_100"), ((10, 1), "sm_101"), ((12, 1), "sm_120"), ((8, 8), "sm_86"), ((9, 0), "sm_90a")],
)
def test_an_unlisted_architecture_never_gets_a_tegras_code(monkeypatch, capability, architecture):
    listed = [75, 80, 86, 87, 89, 90, 100, 101, 120]  # NVRTC 12.8's. 87 and 101 are Tegras.
    monkeypatch.setattr(compiler._nvrtc(), "nvrtcGetSupportedArchs", lambda: (0, listed))
    assert compiler._options(capability)[0] == f"--gpu-architecture={architecture}"
    with pytest.raises(Error, match=r"cannot compile for compute capability 11\.0"):
        compiler._options((11, 0))
