"""The pages for contributors, followed to the letter."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from gpurt.cli import main

ROOT = Path(__file__).parents[2]
FOLDERS = ("gpurt", "tests", "docs", "examples", "kernels_cuda", "trt")
BLOCK = re.compile(r"(.*?)^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def test_the_architectures_dumps_are_real(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names, checked = {}, 0
    for _, language, text in BLOCK.findall((ROOT / "docs/architecture.md").read_text()):
        if language == "python":
            exec(text, names)
        elif language == "sh":
            with pytest.raises(SystemExit):
                main(shlex.split(text)[1:])
        elif language == "text":
            printed = [line.strip() for line in capsys.readouterr().out.splitlines()]
            shown = [line.strip() for line in text.splitlines() if line != "..."]
            assert [line for line in printed if line in shown] == shown
            checked += 1
    assert checked == 5


@pytest.fixture
def checkout(tmp_path):
    """A copy, laid out as an install is, so that nothing of the original is imported."""
    ignore = shutil.ignore_patterns("__pycache__")
    for name in FOLDERS:
        shutil.copytree(ROOT / name, tmp_path / name, ignore=ignore)
    for name in ("kernels_cuda", "trt"):
        (tmp_path / "gpurt" / name).symlink_to(tmp_path / name)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    (ROOT / ".emulator_cache").mkdir(exist_ok=True)
    (tmp_path / ".emulator_cache").symlink_to(ROOT / ".emulator_cache")
    return tmp_path


def sources(folder):
    paths = (path for name in FOLDERS for path in (folder / name).rglob("*") if path.suffix in (".py", ".cu", ".md"))
    return {path: path.read_bytes() for path in paths}


@pytest.mark.parametrize(("title", "files"), [("an elementwise op", 3), ("a fusion", 3), ("a kernel", 5)])
def test_contributing(title, files, checkout):
    section = (ROOT / "CONTRIBUTING.md").read_text().partition(f"## Add {title}\n")[2].partition("\n## ")[0]
    if "SwiGLU" in section and not onnx.defs.has("SwiGLU"):
        pytest.skip("this onnx has no SwiGLU")
    before = sources(checkout)
    for prose, language, text in BLOCK.findall(section):
        if named := re.findall(r"^(?:Add this to|Change) `(.*?)`", prose, re.MULTILINE):
            path = checkout / named[-1]
        if language == "sh":
            for command in text.splitlines():
                done = subprocess.run([sys.executable, *shlex.split(command)[1:]], cwd=checkout, capture_output=True)
                assert done.returncode == 0, (done.stdout + done.stderr).decode()
        elif language == "diff":
            kept, added = (line[1:] for line in text.splitlines(keepends=True))
            assert kept in path.read_text()
            path.write_text(path.read_text().replace(kept, kept + added))
        else:
            path.write_text(f"{path.read_text()}\n\n{text}" if path.exists() else text)
    changed = {path.resolve() for path, content in sources(checkout).items() if before.get(path) != content}
    assert len(changed) == files
