"""Finds a model's files, in a folder or on the hub, and names its weights."""

import logging
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from georeason_jax.backbone.digests import digest_files
from georeason_jax.core.errors import InputError
from georeason_jax.core.files import read_json

logger = logging.getLogger(__name__)

_INDEX = "model.safetensors.index.json"
_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json")
_SNAPSHOT = re.compile(r".*/models--([^/]+)/snapshots/([0-9a-f]{40})")


class ModelUnavailable(InputError):
    """The model cannot be had on this machine, though a smaller one might."""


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

    @property
    def index(self) -> dict[str, Any]:
        """The list of a sharded checkpoint's files. Empty for any other."""
        return read_json(self.folder / _INDEX) if (self.folder / _INDEX).exists() else {}

    def weight_files(self) -> list[Path]:
        """The safetensors files. Empty if the checkpoint has another format."""
        if (self.folder / "model.safetensors").exists() or not self.index:
            return list(self.folder.glob("model.safetensors"))
        return [self.folder / name for name in sorted(set(self.index["weight_map"].values()))]

    @property
    def _all_weights(self) -> list[Path]:
        return self.weight_files() or sorted(self.folder.glob("*.bin"))

    @property
    def whole(self) -> bool:
        """Whether it has all that loading needs."""
        files = [self.folder / "config.json", *self._all_weights]
        tokenizer = [self.folder / name for name in _VOCABULARIES]
        return len(files) > 1 and all(map(Path.exists, files)) and any(map(Path.exists, tokenizer))

    @cached_property
    def identity(self) -> str:
        """The revision, or a digest of a folder's config and of every byte of its weights."""
        return self.revision or digest_files([self.folder / "config.json", *self._all_weights])

    @cached_property
    def content(self) -> str:
        """A digest of the config, the weights and the tokenizer, wherever they are kept."""
        fast = (self.folder / "tokenizer.json").exists()
        vocabulary = ["tokenizer.json"] if fast else [*_VOCABULARIES, "merges.txt"]
        small = [self.folder / n for n in ("config.json", "tokenizer_config.json", *vocabulary)]
        return digest_files([*filter(Path.exists, small), *self._all_weights])

    def with_weights(self) -> "Source":
        """Downloads the weights of a hub's model, if they are missing."""
        if self.revision is None or self.whole:
            return self
        size = self.index.get("metadata", {}).get("total_size")
        amount = f" ({size / 1e9:.1f} GB)" if size else ""
        logger.warning("Downloading %s%s into %s, once.", self.name, amount, self.folder.parents[2])
        source = _fetch(self.name, self.revision, ["model*.safetensors"])
        if source.weight_files():
            return source
        return _fetch(self.name, self.revision, ["pytorch_model*.bin"])


def locate(
    model: str | Path,
    revision: str | None = None,
    remote_code: bool = False,
    weights: bool = True,
    content: str = "",
) -> Source:
    """Resolves a folder or a hub id, downloading what is missing, the weights only if wanted.

    With a `Source.content`, a cached revision that has it will do, and the main branch stands in
    for a revision that the hub lacks. The caller must then check the content.
    """
    folder = Path(model).expanduser()
    source = (
        _in_folder(folder.resolve())
        if folder.is_dir()
        else _on_hub(str(model), revision, remote_code, content)
    )
    if (source.folder / "adapter_config.json").exists() and not source.whole:
        raise InputError(
            f"{model} is a LoRA adapter; merge it into its base model with PEFT's "
            "merge_and_unload(), and save that with its tokenizer"
        )
    if not (source.folder / "config.json").is_file():
        raise InputError(f"{model} has no config.json; give a folder made by save_pretrained")
    return source.with_weights() if weights else source


def _in_folder(folder: Path) -> Source:
    if snapshot := _SNAPSHOT.fullmatch(folder.as_posix()):
        return Source(snapshot[1].replace("--", "/"), folder, snapshot[2])
    return Source(str(folder), folder, None)


def _cached(name: str, revision: str | None) -> tuple[Source | None, list[Source]]:
    """The cache's whole snapshot of this revision or, of none, the only one; and all whole ones."""
    from huggingface_hub import constants

    repository = Path(constants.HF_HUB_CACHE) / f"models--{name.replace('/', '--')}"
    reference = repository / "refs" / (revision or "main")
    commit = reference.read_text().strip() if reference.is_file() else revision
    folders = sorted(repository.glob("snapshots/*"))
    whole = [source for path in folders if (source := Source(name, path, path.name)).whole]
    named = [source for source in whole if commit in (None, source.revision)]
    return named[0] if len(named) == 1 else None, whole


def _on_hub(name: str, revision: str | None, remote_code: bool, content: str) -> Source:
    from huggingface_hub.utils import tqdm

    class _NoBar(tqdm):
        """The small files take no time, and are usually there."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})

    cached, snapshots = _cached(name, revision)
    # The same tensors may come with other code, so only the revision that was asked for may run it.
    content = "" if remote_code else content
    if content and not cached:
        cached = next((each for each in snapshots if each.content == content), None)
    # Neither a commit nor a content ever changes.
    if (
        cached
        and not remote_code
        and (cached.revision == revision or (content and cached.content == content))
    ):
        return cached
    small = ["*.json", "*.txt", "*.jinja", "*.model", *["*.py"] * remote_code]
    try:
        return _fetch(name, revision, small, tqdm_class=_NoBar)
    except ModelUnavailable:
        if cached:
            return cached
        if not (content and revision):
            raise
    return _fetch(name, None, small, tqdm_class=_NoBar)


def _fetch(name: str, revision: str | None, patterns: list[str], **options: Any) -> Source:
    from huggingface_hub import snapshot_download

    options |= {"revision": revision, "allow_patterns": patterns, "ignore_patterns": "*/*"}
    try:
        path = Path(snapshot_download(name, **options))
    except Exception as error:  # The hub's client raises many unrelated types.
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise ModelUnavailable(
            f"cannot load the model {name!r} ({reason}). Check the id and the connection, run "
            "`hf auth login` if it is gated, or give a local folder."
        ) from error
    return Source(name, path, path.name)
