"""The train command as a model card shows it: with every setting, and with no path and no slide's name."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from napari_ttt.training.card import public_source

_NETWORK_OPTIONS = ("encoder", "oracle")


def public_command(parser: ArgumentParser, options: Namespace) -> str:
    """It is built from the parsed options, since the typed words may be abbreviated, or joined to their values."""
    words = ["napari-ttt", "train", *_placeholders("DATA", len(options.data))]
    for name, value in vars(options).items():
        if name == "data" or value == parser.get_default(name):
            continue
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words += [f"--{flag}", *_public_values(name, value)]
    return shlex.join(words)


def _public_values(name: str, value: object) -> list[str]:
    values = value if isinstance(value, list) else [value]
    if name == "test_slides":
        return _placeholders("SLIDE", len(values))
    if isinstance(values[0], Path):
        return _placeholders(name.upper(), len(values))
    if name in _NETWORK_OPTIONS:
        return [public_source(str(value))]
    return [str(each) for each in values]


def _placeholders(word: str, count: int) -> list[str]:
    return [word] if count == 1 else [f"{word}_1", "...", f"{word}_{count}"]
