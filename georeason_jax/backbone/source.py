"""Finds a model's files, in a folder or on the hub, and names its weights."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from georeason_jax.core.errors import InputError

_INDEX = "model.safetensors.index.json"


@dataclass(frozen=True)
class Source:
    """A model's folder on this machine.

    Attributes:
        name: The hub id or the folder's absolute path.
        revision: The hub commit, or None for a folder.
    """

    name: str
    folder: Path
    revision: str | None

    def weight_files(self) -> list[Path]:
        """The safetensors files. Empty if the checkpoint has another format."""
        if (self.folder / "model.safetensors").exists() or not (self.folder / _INDEX).exists():
            return list(self.folder.glob("model.safetensors"))
        names = json.loads((self.folder / _INDEX).read_text("utf-8"))["weight_map"].values()
        return [self.folder / name for name in sorted(set(names))]

    @cached_property
    def identity(self) -> str:
        """The revision, or a digest of a folder's config and of every byte of its weights."""
        if self.revision is not None:
            return self.revision
        files = self.weight_files() or sorted(self.folder.glob("*.bin"))
        digest = hashlib.sha256()
        for path in [self.folder / "config.json", *files]:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()[:40]


def locate(model: str | Path, revision: str | None = None, remote_code: bool = False) -> Source:
    """Resolves a folder or a hub id, downloading what is missing."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        if not (folder / "config.json").is_file():
            raise InputError(f"{model} has no config.json; give a folder made by save_pretrained")
        return Source(str(folder.resolve()), folder.resolve(), None)

    from huggingface_hub import snapshot_download

    def fetch(*patterns: str) -> Source:
        try:
            path = snapshot_download(
                str(model), revision=revision, allow_patterns=list(patterns), ignore_patterns="*/*"
            )
        except Exception as error:  # The hub's client raises many unrelated types.
            reason = str(error).strip().splitlines()[0]
            raise InputError(
                f"cannot load the model {str(model)!r} ({reason}). Check the id and the "
                "connection, run `hf auth login` if it is gated, or give a local folder."
            ) from error
        return Source(str(model), Path(path), Path(path).name)

    small = ["*.json", "*.txt", "*.jinja", "*.model", *["*.py"] * remote_code]
    source = fetch(*small, "model*.safetensors")
    return source if source.weight_files() else fetch("pytorch_model*.bin")
