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

    def list_repo_files(self, repository):
        folder = self.remote / repository
        if not self.online:
            raise ConnectionError("The network is unreachable.")
        if not folder.is_dir():
            raise OSError("Repository not found.")
        return [file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()]

    def hf_hub_download(self, repository, name, revision=None):
        cache = self.constants.HF_HUB_CACHE / ("models--" + repository.replace("/", "--"))
        link = cache / "snapshots" / (revision or COMMIT) / name
        if not link.exists():
            if not self.online:
                raise ConnectionError("The network is unreachable.")
            content = (self.remote / repository / name).read_bytes()
            blob = cache / "blobs" / hashlib.sha256(content).hexdigest()
            for folder in (link.parent, blob.parent, cache / "refs"):
                folder.mkdir(parents=True, exist_ok=True)
            blob.write_bytes(content)
            link.symlink_to(blob)
            (cache / "refs/main").write_text(COMMIT)
            self.downloads.append(name)
        return str(link)
