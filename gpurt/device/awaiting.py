"""Makes a kernel fit for dependent launch as it is compiled, so that no kernel's author can forget the wait."""

import re
from collections.abc import Mapping

from .source import KernelSource

# Waiting comes first, so that only one kernel runs ahead and holds multiprocessors idle.
_ENTRY = " await_previous_kernel(); admit_next_kernel();"
# These let the compiler load through the read-only cache, and move such a load above the wait.
WITHOUT_RESTRICT = "#define __restrict__\n#define __restrict\n"
_READ_ONLY_LOAD = re.compile(r"\b__ldg\b|\bld\.[\w.:]*\bnc\b")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


def can_await(source: KernelSource, files: Mapping[str, str]) -> bool:
    """Not if a macro hides where its body starts, or if it asks for read-only loads, which no wait orders."""
    if "ptx.cuh" not in files or not _body_starts(source, files):
        return False
    texts = [source.definitions, *map(_blank_comments, files.values())]
    return not any(("__ldg" in text or ".nc" in text) and _READ_ONLY_LOAD.search(text) for text in texts)


def with_wait(source: KernelSource, files: Mapping[str, str]) -> dict[str, str]:
    """The files, with the wait as the kernel's first statement if the source asks for it. Lines keep their numbers."""
    text = files[source.file.name]
    for start in reversed(_body_starts(source, files)) if source.awaits else ():
        text = text[:start] + _ENTRY + text[start:]
    return {**files, source.file.name: text}


def _body_starts(source: KernelSource, files: Mapping[str, str]) -> list[int]:
    heading = rf"\b__global__\b[^{{;]*?\b{re.escape(source.function)}\s*\([^{{;]*\)\s*\{{"
    return [match.end() for match in re.finditer(heading, _blank_comments(files[source.file.name]))]


def _blank_comments(text: str) -> str:
    return _COMMENT.sub(lambda comment: " " * len(comment[0]), text)
