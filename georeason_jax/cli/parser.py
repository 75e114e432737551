"""Flags and YAML keys, both made from the settings' dataclasses."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from jsonargparse import ActionYesNo, ArgumentParser

from georeason_jax.core.errors import InputError

_CONFIGS = Path(__file__).parents[1] / "configs"
# These take several words on the command line, as in `--data a.jsonl b.jsonl`.
_LISTS = {
    "data": "Files, folders, hub datasets as OWNER/NAME:SPLIT, or `generated`.",
    "extra_data": "More traces, which are only trained on.",
    "detectors": "Which to run beside the three controls. By default, all that the data allows.",
    "checks": "Further checks: arithmetic, unsupported, your own and, except in `train`, answer.",
}

Settings = TypeVar("Settings")


class _Parser(ArgumentParser):
    def add_argument(self, *names: str, **options: Any) -> Any:
        """Every flag of a dataclass comes through here too."""
        if names[0].startswith("--") and "_" in names[0]:
            names = (names[0].replace("_", "-"), *names)
        if options.get("type") is bool and options.get("default") is False:
            del options["type"]
            options["action"] = ActionYesNo(no_prefix="no-")  # `--skip-long` alone means true.
        return super().add_argument(*names, **options)

    def error(self, message: str, *_: Any) -> NoReturn:
        raise InputError(f"{message.strip()}\nSee `{self.prog} --help`.")

    def format_help(self, formatter: Any = None) -> str:
        return re.sub(
            r", --[\w.]+_\w+(?: [^\s,]\S*(?: \[\S+ \.\.\.\])?)?", "", super().format_help()
        )


class Parser:
    """The parser of one command."""

    def __init__(self, name: str, summary: str, arguments: Sequence[str]) -> None:
        self._parser = _Parser(
            prog=f"georeason {name}",
            description=summary,
            usage="%(prog)s [options]",
            print_config="--print-config",
        )
        self._arguments = list(arguments)
        self.add = self._parser.add_argument

    def positional(self, name: str, **options: Any) -> None:
        self._parser.usage = f"%(prog)s {name.upper()}{'...' * ('nargs' in options)} [options]"
        self.add(name, **options)

    def add_groups(self, *groups: type, skip: Sequence[str] = ()) -> None:
        """A flag for each field of these dataclasses."""
        for group in groups:
            for name in (field.name for field in fields(group)):
                if name in _LISTS and name not in skip:
                    self.add(f"--{name}", nargs="+", type=str, default=[], help=_LISTS[name])
            self._parser.add_class_arguments(group, skip={*skip, *_LISTS})

    def add_config(self) -> None:
        """jsonargparse applies arguments in order, so configs go first, for flags to win."""
        shipped = ", ".join(sorted(path.stem for path in _CONFIGS.glob("*.yaml")))
        self.add("--config", action="config", help=f"A YAML file of these settings, or {shipped}.")
        finder = argparse.ArgumentParser(self._parser.prog, add_help=False, allow_abbrev=False)
        finder.add_argument("--config", action="append", default=[])
        found, rest = finder.parse_known_args(self._arguments)
        self._arguments = [f"--config={_config_path(name)}" for name in found.config] + rest

    def parse(self) -> Any:
        return self._parser.instantiate(self._parser.parse_args(self._arguments))


def _config_path(name: str) -> Path:
    for path in (Path(name), _CONFIGS / f"{name}.yaml"):
        if path.exists():
            return path
    raise InputError(f"there is no config file {name}")


def build(kind: type[Settings], parsed: Any) -> Settings:
    """A settings object from the parsed values that are its fields."""
    values = {f.name: parsed[f.name] for f in fields(kind) if f.name in parsed}  # type: ignore[arg-type]
    return kind(**{name: tuple(v) if isinstance(v, list) else v for name, v in values.items()})
