"""`gpurt exec`."""

import os
import shutil
import subprocess
import sys
from typing import Annotated

import typer

from gpurt.support.environment import override_sessions
from gpurt.support.errors import Error


def execute(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="PROGRAM [ARGS]...", help="A Python file or an installed command.")
    ] = None,
    module: Annotated[bool, typer.Option("-m", help="PROGRAM is a module, as for python -m.")] = False,
    device: Annotated[
        str | None, typer.Option(metavar="DEVICE", help="auto, cpu, cuda or cuda:N, whatever providers it asks for.")
    ] = None,
    precision: Annotated[
        str | None, typer.Option("--precision", metavar="PRECISION", help="What a GPU computes in, such as fp16.")
    ] = None,
) -> None:
    """Run a program that imports onnxruntime, with gpurt in its place. So do the processes that it starts.

    \b
    Examples:
      gpurt exec app.py --its-own-option
      gpurt exec --device auto --precision fp16 rapidocr --img_path page.png
    """
    if not command:
        raise Error("exec needs a program to run, as in: gpurt exec app.py")
    line = [sys.executable, "-m", *command] if module else [*_starter(command[0]), *command[1:]]
    from gpurt.support.real_onnxruntime import STAND_IN_FOLDER

    override_sessions(device, precision)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STAND_IN_FOLDER), os.environ.get("PYTHONPATH")]))
    if sys.platform == "win32":  # Its exec would not wait for the program.
        raise typer.Exit(subprocess.call(line))
    os.execv(line[0], line)


def _starter(program: str) -> list[str]:
    beside_python = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    if not program.lower().endswith(".py") and (found := shutil.which(program, path=beside_python)):
        return [found]
    if not os.path.exists(program):
        raise Error(f"Expected a Python file or a command, but there is no {program}. For a module, use gpurt exec -m.")
    return [sys.executable, program]
