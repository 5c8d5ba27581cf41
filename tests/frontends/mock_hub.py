"""Stands in for huggingface_hub, with its cache's layout: blobs, and snapshots that link to them."""

import hashlib
from types import SimpleNamespace

COMMIT = "0123abcd"


class MockHub:
    def __init__(self, root):
        # A folder here, at owner/name, is a repository.
        self.remote = root / "remote"
        self.constants = SimpleNamespace(HF_HUB_CACHE=root / "cache")
        self.online = True
        self.downloads = []
        self.revisions = {}  # By commit.

    def _folder(self, repository, kind, revision):
        """Other kinds lie under their prefix, and other revisions at name@revision."""
        name = repository if revision in ("main", COMMIT) else f"{repository}@{self.revisions.get(revision, revision)}"
        return self.remote / ("" if kind == "model" else f"{kind}s") / name

    def list_repo_files(self, repository, repo_type, revision):
        folder = self._folder(repository, repo_type, revision)
        if not self.online:
            raise ConnectionError("The network is unreachable.")
        if not folder.is_dir():
            raise OSError("Repository not found.")
        return [file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()]

    def hf_hub_download(self, repository, name, repo_type, revision):
        cache = self.constants.HF_HUB_CACHE / (f"{repo_type}s--" + repository.replace("/", "--"))
        commit = COMMIT if revision == "main" else revision
        if commit != COMMIT and commit not in self.revisions:
            self.revisions[commit := hashlib.sha1(revision.encode()).hexdigest()] = revision
        link = cache / "snapshots" / commit / name
        if not link.exists():
            if not self.online:
                raise ConnectionError("The network is unreachable.")
            content = (self._folder(repository, repo_type, revision) / name).read_bytes()
            blob = cache / "blobs" / hashlib.sha256(content).hexdigest()
            for folder in (link.parent, blob.parent, (cache / "refs" / revision).parent):
                folder.mkdir(parents=True, exist_ok=True)
            blob.write_bytes(content)
            link.symlink_to(blob)
            (cache / "refs" / revision).write_text(commit)
            self.downloads.append(name)
        return str(link)
