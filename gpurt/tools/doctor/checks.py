"""One trial for each thing that gpurt can use. Each imports what it needs, so that it alone fails if that is broken."""

import importlib
import importlib.metadata
import importlib.util
import platform
import re
import sys
from pathlib import Path

from gpurt.device import compiler, driver, open_device
from gpurt.support import environment
from gpurt.support.errors import Error
from gpurt.tools.doctor import trial
from gpurt.tools.doctor.examination import Check, Finding

_TYPICAL_GPU = (8, 0)
_NO_GPU = Finding("skipped", "It needs a working GPU.")


def _installed(pattern: str) -> list[str]:
    names = {re.sub(r"[-_.]+", "-", each.name or "").lower() for each in importlib.metadata.distributions()}
    return sorted(name for name in names if re.fullmatch(pattern, name))


def _replace(packages: list[str], install: str) -> str:
    return f"pip uninstall -y {' '.join(packages)} && {install}" if packages else install


def _can_import(module: str) -> bool:
    return sys.modules.get(module) is not None or importlib.util.find_spec(module) is not None


def _has_gpu() -> bool:
    try:
        open_device(0)
    except Error:
        return False
    return True


def _gpu_package_missing(name: str) -> Finding:
    """Without a driver, nothing is lost."""
    return Finding("failed" if driver.installed_version() else "absent", f"{name} is not installed.", driver.pip_line())


def reinstall_core() -> str:
    return "pip install --force-reinstall numpy onnx onnx-ir ml-dtypes protobuf"


def reinstall_gpu_packages() -> str:
    """CUDA 12's and 13's packages share folders, so the old ones have to go first."""
    ours = r"cupy(-cuda\d+x)?|cuda-bindings|cuda-toolkit|nvidia-(cuda-nvrtc|cublas)(-cu\d+)?"
    return _replace(_installed(ours), driver.pip_line())


def install_driver() -> str:
    if Path("/.dockerenv").exists():
        return "docker run --gpus all IMAGE  # with NVIDIA's driver and container toolkit on the host"
    try:
        system = platform.freedesktop_os_release()["ID"]
    except OSError:
        system = ""
    commands = {"ubuntu": "sudo ubuntu-drivers install", "debian": "sudo apt install nvidia-driver libcuda1"}
    return commands.get(system, "# Install the driver from https://www.nvidia.com/drivers")


def upgrade() -> str:
    return f"{driver.pip_line()} --upgrade"


def reinstall_tensorrt() -> str:
    packages = _installed(r"tensorrt.*")
    extra = "tensorrt-rtx" if packages and all("rtx" in name for name in packages) else "tensorrt"
    return _replace(packages, f'pip install "gpurt[{extra}]"')


def reinstall_onnxruntime() -> str:
    package = "onnxruntime-gpu[cuda,cudnn]" if driver.installed_version() else "onnxruntime"
    return _replace(_installed(r"onnxruntime(-gpu)?"), f'pip install "{package}"')


def cpu() -> Finding:
    trial.run("cpu")
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("numpy", "onnx"))
    return Finding("ok", f"A model ran right on Python {platform.python_version()}, {versions}.")


def nvidia_driver() -> Finding:
    version = driver.installed_version()
    if version is None:
        return Finding("absent", "No NVIDIA driver was found, so models run on the CPU.", install_driver())
    found = f"It runs up to CUDA {version // 1000}.{version % 1000 // 10}"
    if version < 12000:
        return Finding("failed", f"{found}, and gpurt needs 12.0.", install_driver())
    return Finding("ok", f"{found}.")


def nvrtc() -> Finding:
    if not _installed("cuda-bindings"):
        return _gpu_package_missing("cuda-bindings")
    from gpurt.build.assemble import make_plan
    from gpurt.build.lower import lower
    from gpurt.build.settings import Settings
    from gpurt.device.cache import caching_in
    from gpurt.kernels_cuda.launch.site import PORTABLE_TARGET

    major, minor = compiler.version()
    if (runs := driver.installed_version()) and major > runs // 1000:
        raise Error(f"It is for CUDA {major}, but the driver stops at CUDA {runs // 1000}.")
    with trial.model_file() as path, caching_in(str(path.parent)):  # An empty cache, so that it does compile.
        plan = make_plan(lower(path, Settings(PORTABLE_TARGET)))
        capability = open_device(0).capability if _has_gpu() else _TYPICAL_GPU
        compiler.compile_kernels([plan.segments[0].launches[0].kernel], capability)
    return Finding(
        "ok", "Version {}.{} compiled a kernel for compute capability {}.{}.".format(major, minor, *capability)
    )


def gpus() -> Finding:
    if (driver.installed_version() or 0) < 12000:
        return Finding("skipped", "It needs the driver.")
    if not _installed("cuda-bindings"):
        return _gpu_package_missing("cuda-bindings")
    try:
        driver.start()
    except Error as error:
        return Finding("failed", str(error), "unset CUDA_VISIBLE_DEVICES; nvidia-smi")
    reports, usable = [], 0
    for index in range(driver.check(driver.api.cuDeviceGetCount(), "count the GPUs")):
        try:
            gpu = open_device(index)
        except Error as error:
            reports.append(str(error))
            continue
        for precision in ("fp32", "fp16"):
            trial.run(f"cuda:{index}", precision)
        major, minor = gpu.capability
        reports.append(f"cuda:{index} ({gpu.name}, {major}.{minor}) ran a model right in fp32 and fp16.")
        usable += 1
    detail = " ".join(dict.fromkeys(reports)) or "The driver offers none."
    if usable:
        return Finding("ok", detail)
    return Finding("failed", detail, reinstall_gpu_packages() if "pip install" in detail else None)


def kernels() -> Finding:
    """A recorded fault is tried again, since a busy GPU can look like a hung one."""
    if not _has_gpu():
        return _NO_GPU
    if not environment.runs_self_check():
        return Finding("skipped", "GPURT_SELF_CHECK=0 turns it off.")
    from gpurt.build import self_check
    from gpurt.kernels_cuda.launch.site import Target

    reports, is_sound = [], True
    for index in range(driver.check(driver.api.cuDeviceGetCount(), "count the GPUs")):
        try:
            gpu = open_device(index)
        except Error:
            continue  # The next check names it.
        verdict = self_check.check(gpu, retries_failures=True)
        paths = sorted(path.value for path in verdict.applied_to(Target.of(gpu, "fp32")).fast_paths)
        outcome = " Also, ".join(verdict.warnings()) or f"every kernel family passed in {verdict.seconds:.1f} s."
        reports.append(f"On {gpu.name}, {outcome} Fast paths that passed: {', '.join(paths) or 'none'}.")
        is_sound &= not verdict.warnings()
    detail = " ".join(dict.fromkeys(reports))
    return Finding("ok", detail) if is_sound else Finding("failed", detail, upgrade())


def cupy() -> Finding:
    builds = _installed(r"cupy(-cuda\d+x)?")
    if len(builds) > 1:
        raise Error(f"Several builds are installed over each other: {', '.join(builds)}.")
    if not _can_import("cupy"):
        return _gpu_package_missing("CuPy")
    runs = (driver.installed_version() or 0) // 1000
    if runs and builds and (match := re.search(r"\d+", builds[0])) and int(match[0]) > runs:
        raise Error(f"{builds[0]} is installed, but the driver stops at CUDA {runs}.")
    module = importlib.import_module("cupy")
    if not _has_gpu():
        return Finding("skipped", "It imports. Computing needs a working GPU.")
    trial.require_close(module.asarray(trial.X).T.astype("float64", order="C").get(), trial.X.T)
    versions = " ".join(f"{name} {importlib.metadata.version(name)}" for name in builds)
    return Finding("ok", f"{versions or 'It'} computed right.")


def cublas() -> Finding:
    """gpurt's kernels do without it, but users' own CuPy code does not."""
    if not _has_gpu():
        return _NO_GPU
    arrays = importlib.import_module("cupy")
    trial.require_close((arrays.asarray(trial.X) @ arrays.asarray(trial.WEIGHT)).get(), trial.X @ trial.WEIGHT)
    return Finding("ok", "CuPy multiplied two matrices right.")


def tensorrt() -> Finding:
    if not any(map(_can_import, ("tensorrt", "tensorrt_rtx", "tensorrt_rtx_bindings"))):
        return Finding("absent", 'Only backend="tensorrt" needs it.', reinstall_tensorrt())
    from gpurt.tools.export import export_engines
    from gpurt.trt.library import Library

    library = Library()
    if not _has_gpu():
        if not library.is_rtx:
            return Finding("skipped", f"{library.name} imports. Building needs a working GPU.")
        with trial.model_file() as path:
            export_engines(str(path), path.parent, "fp32", [])
        return Finding("skipped", f"{library.name} built an engine. Running it needs a working GPU.")
    report = trial.run("cuda", backend="tensorrt")
    if "x TensorRT engine" not in report:  # Native kernels gave the answers.
        reasons = " ".join(line.strip() for line in report.splitlines() if "because" in line)
        is_unsuited = library.is_rtx and open_device(0).capability[0] in (9, 10, 11)
        fix = _replace(_installed(r"tensorrt.*"), 'pip install "gpurt[tensorrt]"') if is_unsuited else None
        return Finding("failed", f"{library.name} ran no engine. {reasons}", fix or reinstall_tensorrt())
    return Finding("ok", f"{library.name} built an engine, which ran right.")


def onnxruntime() -> Finding:
    builds = _installed(r"onnxruntime(-gpu)?")
    if len(builds) > 1:
        raise Error("onnxruntime and onnxruntime-gpu are installed over each other.")
    if not _can_import("onnxruntime"):
        return Finding("absent", 'Only backend="onnxruntime" needs it.', reinstall_onnxruntime())
    from gpurt.backends.onnx_runtime import has_cuda

    trial.run("cpu", backend="onnxruntime")
    found = f"Version {importlib.import_module('onnxruntime').__version__} ran a model right on the CPU"
    if not _has_gpu():
        return Finding("ok", f"{found}.")
    if not has_cuda():
        return Finding("ok", f"{found}. This build cannot use the GPU.", reinstall_onnxruntime())
    trial.run("cuda", backend="onnxruntime")
    return Finding("ok", f"{found} and on the GPU.")


CHECKS: dict[str, Check] = {
    "CPU": (cpu, reinstall_core),
    "Driver": (nvidia_driver, install_driver),
    "NVRTC": (nvrtc, reinstall_gpu_packages),
    "Self-check": (kernels, upgrade),
    "GPU": (gpus, reinstall_gpu_packages),
    "CuPy": (cupy, reinstall_gpu_packages),
    "cuBLAS": (cublas, reinstall_gpu_packages),
    "TensorRT": (tensorrt, reinstall_tensorrt),
    "ONNX Runtime": (onnxruntime, reinstall_onnxruntime),
}
