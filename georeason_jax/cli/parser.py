"""Flags and YAML keys, both made from the settings' dataclasses."""

import re
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from jsonargparse import ArgumentParser

from georeason_jax.core.errors import InputError

_CONFIGS = Path(__file__).parents[1] / "configs"
# These take several words on the command line, as in `--data a.jsonl b.jsonl`.
_LISTS = {
    "data": "Files, hub datasets as OWNER/NAME:SPLIT, or `generated`.",
    "extra_data": "More traces, which are only trained on.",
    "detectors": "Which to run beside the three controls. By default, all that the data allows.",
}

Settings = TypeVar("Settings")


class _Parser(ArgumentParser):
    def error(self, message: str, *_: Any) -> NoReturn:
        raise InputError(f"{message.strip()}\nSee `{self.prog} --help`.")

    def format_help(self, formatter: Any = None) -> str:
        return re.sub(r"--[\w.]+", lambda flag: flag[0].replace("_", "-"), super().format_help())


class Parser:
    """The parser of one command."""

    def __init__(self, name: str, summary: str, arguments: Sequence[str]) -> None:
        self._parser = _Parser(
            prog=f"georeason {name}", description=summary, usage="%(prog)s [options]"
        )
        self._arguments = arguments
        self.add = self._parser.add_argument

    def positional(self, name: str, **options: Any) -> None:
        self._parser.usage = f"%(prog)s {name.upper()}{'...' * ('nargs' in options)} [options]"
        self.add(name, **options)

    def add_groups(self, *groups: type, skip: Sequence[str] = ()) -> None:
        """A flag for each field of these dataclasses."""
        for group in groups:
            names = [field.name for field in fields(group) if field.name not in skip]
            switches = [name for name in names if getattr(group, name) is False]
            for name in (name for name in names if name in _LISTS):
                self.add(f"--{name}", nargs="+", type=str, default=[], help=_LISTS[name])
            self._parser.add_class_arguments(group, skip={*skip, *_LISTS})
            # `--skip-long` alone means true.
            self._arguments = [
                f"{word}=true"
                if word[:2] == "--" and word[2:].replace("-", "_") in switches
                else word
                for word in self._arguments
            ]

    def add_config(self) -> None:
        shipped = ", ".join(sorted(path.stem for path in _CONFIGS.glob("*.yaml")))
        self.add("--config", action="config", help=f"A YAML file of these settings, or {shipped}.")

    def parse(self) -> Any:
        """Flags may use hyphens or underscores, and win over the config wherever they stand."""
        words: list[str] = []
        for word in self._arguments:
            flag, _, value = word.partition("=")
            if flag == "--config" and value:
                words += [flag, value]
            elif word.startswith("--"):
                words.append("--" + flag[2:].replace("-", "_") + word[len(flag) :])
            else:
                words.append(word)
        configs, rest = list[str](), list[str]()
        for before, word in zip(["", *words], words, strict=False):
            if before == "--config":
                shipped = _CONFIGS / f"{word}.yaml"
                path = shipped if not Path(word).exists() and shipped.is_file() else Path(word)
                if not path.exists():
                    raise InputError(f"there is no config file {word}")
                configs += [rest.pop(), str(path)]
            else:
                rest.append(word)
        return self._parser.instantiate(self._parser.parse_args(configs + rest))


def build(kind: type[Settings], parsed: Any) -> Settings:
    """A settings object from the parsed values that are its fields."""
    values = {f.name: parsed[f.name] for f in fields(kind) if f.name in parsed}  # type: ignore[arg-type]
    return kind(**{name: tuple(v) if isinstance(v, list) else v for name, v in values.items()})
