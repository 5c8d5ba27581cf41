"""The stand-in has only names that the real bindings have, so code that runs on it uses no others."""

import ast
import inspect
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import tensorrt_rtx_bindings as real

import gpurt.trt
from tests.trt import stand_in

CLASSES = ["Runtime", "ICudaEngine", "IExecutionContext", "IRuntimeConfig", "IRuntimeCache"]
# How the source refers to TensorRT's objects.
HOLDERS = {
    "_builder": "Builder",
    "_network": "INetworkDefinition",
    "parser": "OnnxParser",
    "runtime": "Runtime",
    "_engine": "ICudaEngine",
    "handle": "IExecutionContext",
    "context": "IExecutionContext",
    "compiled": "IRuntimeCache",
    "_compiled": "IRuntimeCache",
}
OWNERS = {"runtime", "_engine", "_compiled", "context"}
HOLDERS_BY_FILE = {
    "builder.py": {"config": "IBuilderConfig", "profile": "IOptimizationProfile", "error": "ParserError"},
    "runtime.py": {"config": "IRuntimeConfig"},
}
ONLY_FOR_RTX = {*stand_in.ONLY_IN_RTX, "IRuntimeConfig", "IRuntimeCache"}
ONLY_FOR_RTX |= {"create_runtime_config", "num_compute_capabilities", "set_compute_capability"}


def names_used():
    """Each as a path from the module, such as ("Builder", "create_network")."""
    found = set()
    for file in ("builder.py", "runtime.py"):
        holders = HOLDERS | HOLDERS_BY_FILE[file]
        for node in ast.walk(ast.parse((Path(gpurt.trt.__file__).parent / file).read_text())):
            if isinstance(node, ast.Attribute) and re.fullmatch(r"[\w.]+", text := ast.unparse(node)):
                parts = text.split(".")
                if start := next((index + 1 for index, part in enumerate(parts) if part in ("api", "_api")), 0):
                    found.add(tuple(parts[start:]))
                elif parts[-2] == "handle":  # One that is owned is known by its owner's name.
                    found.add((holders[parts[-3] if parts[:-2] else "handle"], parts[-1]))
                elif parts[-2] in holders and parts[-2] not in OWNERS:
                    found.add((holders[parts[-2]], parts[-1]))
    return found - {()}


def test_every_name_that_is_used_is_in_the_bindings():
    used = names_used()
    assert {("IExecutionContext", "execute_async_v3"), ("BuilderFlag", "TF32")} <= used
    assert [path for path in used if not hasattr(getattr(real, path[0]) if path[1:] else real, path[-1])] == []


@pytest.mark.parametrize("name", CLASSES)
def test_the_stand_in_has_the_bindings_methods_and_argument_counts(name):
    members = {key: value for key, value in vars(getattr(stand_in, name)).items() if not key.startswith("_")}
    assert members
    for key, member in members.items():
        documentation = getattr(getattr(real, name), key).__doc__
        if inspect.isfunction(member):
            counts = {
                len(re.findall(r"(?:^|, )\w+: ", signature))
                for signature in re.findall(rf"{key}\((self: .*)\) ->", documentation)
            }
            assert len(inspect.signature(member).parameters) in counts, key


@pytest.mark.network
@pytest.mark.parametrize("version", ["10", "11"])
def test_full_tensorrt_has_the_names_too(version, tmp_path):
    """Its bindings cannot be imported without its libraries, but their names are strings in the binary."""
    wheel = f"tensorrt-cu13-bindings=={version}.*"
    subprocess.run([sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", tmp_path, wheel], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as archive:
        binary = b"".join(archive.read(name) for name in archive.namelist() if name.endswith((".so", ".pyd")))
    names = {name for path in names_used() if ONLY_FOR_RTX.isdisjoint(path) for name in path}
    assert len(names) > 30 and [name for name in names if name.encode() + b"\0" not in binary] == []
