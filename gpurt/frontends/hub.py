"""Fetch `hf://owner/name[/file]` into the Hugging Face cache: the model and its weights, and no other file."""

from pathlib import Path, PurePosixPath
from typing import Any

from gpurt.frontends.formats import EXPECTED
from gpurt.frontends.naming import MODEL_SUFFIXES, choose_model, is_model_name, listing, suffix_of
from gpurt.frontends.weight_files import weight_files
from gpurt.support.errors import Error

SCHEME = "hf://"


def download(source: str) -> Path:
    parts = source.removeprefix(SCHEME).rstrip("/").split("/")
    if len(parts) < 2 or any(part in ("", ".", "..") for part in parts):
        raise Error(f"Expected hf://owner/name or hf://owner/name/file, found {source}. Correct the address.")
    try:
        import huggingface_hub
    except ImportError as error:
        raise Error(f'{source} needs huggingface_hub, which is not installed. Run: pip install "gpurt[hub]"') from error
    try:
        return _download(huggingface_hub, "/".join(parts[:2]), PurePosixPath(*parts[2:]), source)
    except Error:
        raise
    except Exception as error:  # Its HTTP client, and so its exception types, change between versions.
        reason = " ".join(str(error).split())
        raise Error(
            f"Cannot fetch {source}: {reason} Check the name and the network; for a private model, run `hf auth login`."
        ) from error


def _download(client: Any, repository: str, within: PurePosixPath, source: str) -> Path:
    files = _list_files(client, repository)
    model = _choose(files, within, source)
    path = Path(client.hf_hub_download(repository, str(model)))
    weights = weight_files(path, source, [file.name for file in files if file.parent == model.parent])
    # The snapshot's folder is named after its commit. Asking for that keeps the weights in step with the graph.
    revision = path.parents[len(model.parts) - 1].name
    for name in weights:
        if model.parent / name in files:
            client.hf_hub_download(repository, str(model.parent / name), revision=revision)
    return path


def _list_files(client: Any, repository: str) -> set[PurePosixPath]:
    try:
        return set(map(PurePosixPath, client.list_repo_files(repository)))
    except Exception:
        # With no network, what an earlier call fetched still loads.
        cache = Path(client.constants.HF_HUB_CACHE, "models--" + repository.replace("/", "--"))
        if not (cache / "refs/main").is_file():
            raise
        snapshot = cache / "snapshots" / (cache / "refs/main").read_text().strip()
        return {PurePosixPath(file.relative_to(snapshot).as_posix()) for file in snapshot.rglob("*") if file.is_file()}


def _choose(files: set[PurePosixPath], within: PurePosixPath, source: str) -> PurePosixPath:
    if within in files:
        return within
    models = {
        file
        for file in files
        if is_model_name(file.name) and (suffix_of(file) != ".json" or file.with_suffix(".pdiparams") in files)
    }
    for suffix in MODEL_SUFFIXES:
        if (prefixed := PurePosixPath(f"{within}{suffix}")) in models:
            return prefixed
    inside = [model.relative_to(within) for model in sorted(models) if model.is_relative_to(within)]
    if not inside:
        raise Error(
            f"{source}: expected {EXPECTED}; the repository holds {listing(map(str, models or files))}. "
            "Name an exported model's file, or a repository that has one."
        )
    return within / choose_model(inside, source)
