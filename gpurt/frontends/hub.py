"""Fetch a model at `hf://` into the Hugging Face cache: the graph and its weights, and no other file."""

import re
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote

from gpurt.frontends.formats import EXPECTED
from gpurt.frontends.naming import MODEL_SUFFIXES, choose_model, is_model_name, listing, suffix_of
from gpurt.frontends.weight_files import weight_files
from gpurt.support.errors import Error

SCHEME = "hf://"
_ADDRESS = re.compile(
    r"(?:(?P<kind>model|dataset|space|kernel|bucket)s/)?+(?P<repository>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/pr/\d+|refs/convert/[\w.-]+|[^/]+))?(?:/(?P<path>.+))?"
)


class Address(NamedTuple):
    kind: str
    repository: str
    revision: str
    path: PurePosixPath


def parse(source: str) -> Address:
    """The hub's grammar. Its client has a parser only in versions that many applications cannot use yet."""
    text = source.removeprefix(SCHEME).rstrip("/")
    match = _ADDRESS.fullmatch(text)
    if not match or any(part in ("", ".", "..") for part in re.split(r"/|@(?=\.+(?:/|$))", unquote(text))):
        raise Error(f"Expected hf://owner/name[@revision][/file], found {source}. Correct the address.")
    if match["kind"] == "bucket":
        raise Error(f"{source}: expected a repository, found a bucket. Download the model, and pass its path.")
    revision = unquote(match["revision"] or "main")
    return Address(match["kind"] or "model", match["repository"], revision, PurePosixPath(match["path"] or ""))


def download(source: str) -> Path:
    address = parse(source)
    try:
        import huggingface_hub
    except ImportError as error:
        raise Error(f'{source} needs huggingface_hub, which is not installed. Run: pip install "gpurt[hub]"') from error
    try:
        return _download(huggingface_hub, address, source)
    except Error:
        raise
    except Exception as error:  # Its HTTP client, and so its exception types, change between versions.
        reason = " ".join(str(error).split())
        raise Error(
            f"Cannot fetch {source}: {reason} Check the name and the network; for a private model, run `hf auth login`."
        ) from error


def _download(client: Any, address: Address, source: str) -> Path:
    def fetch(file: PurePosixPath, revision: str) -> Path:
        return Path(client.hf_hub_download(address.repository, str(file), repo_type=address.kind, revision=revision))

    files = _list_files(client, address)
    model = _choose(files, address.path, source)
    path = fetch(model, address.revision)
    weights = weight_files(path, source, [file.name for file in files if file.parent == model.parent])
    # The snapshot's folder is named after its commit. Asking for that keeps the weights in step with the graph.
    commit = path.parents[len(model.parts) - 1].name
    for name in weights:
        if model.parent / name in files:
            fetch(model.parent / name, commit)
    return path


def _list_files(client: Any, address: Address) -> set[PurePosixPath]:
    try:
        names = client.list_repo_files(address.repository, repo_type=address.kind, revision=address.revision)
        return set(map(PurePosixPath, names))
    except Exception:
        # With no network, what an earlier call fetched still loads.
        cache = Path(client.constants.HF_HUB_CACHE, f"{address.kind}s--{address.repository.replace('/', '--')}")
        ref = cache / "refs" / address.revision
        snapshot = cache / "snapshots" / (ref.read_text().strip() if ref.is_file() else address.revision)
        if not snapshot.is_dir():
            raise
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
