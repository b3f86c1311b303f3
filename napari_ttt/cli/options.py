"""Command-line options that several commands share."""

from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from pydantic import BaseModel

import napari_ttt as ttt
from napari_ttt.cli import COMMANDS
from napari_ttt.sample_data import BUNDLED_MODELS

if TYPE_CHECKING:
    from napari_ttt.models.model import Model

_COHORT_HELP = "slides, folders of them, or CSV lists with a path column and optionally mpp"


def command_parser(name: str) -> ArgumentParser:
    description = COMMANDS[name]
    parser = ArgumentParser(f"napari-ttt {name}", description=f"{description[0].upper()}{description[1:]}.")
    add_runtime_options(parser)
    return parser


def add_runtime_options(parser: ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda, cuda:N or mps (default: cuda if present, else cpu)")
    parser.add_argument("--precision", help="fp32, bf16 or fp16 (default: the fastest that the device has)")


def add_model_option(parser: ArgumentParser, default: str | None = None) -> None:
    choices = f"{', '.join(BUNDLED_MODELS)}, a WSInfer or TIAToolbox name, a folder, a file or hf-hub:owner/name"
    parser.add_argument("--model", required=default is None, help=choices + f" (default: {default})" * bool(default))


def given_model(source: str) -> "Model":
    from napari_ttt.cli.progress_bar import progress_bar

    with progress_bar() as progress:
        return ttt.load_model(source, progress=progress)


def add_slide_options(parser: ArgumentParser, slides_help: str | None = None) -> None:
    parser.add_argument("slides", nargs="+", type=Path, metavar="SLIDE", help=slides_help or _COHORT_HELP)
    add_model_option(parser)
    add_opening_options(parser)
    parser.add_argument("--icc", action="store_true", help="convert the slides' ICC profiles to sRGB")
    parser.add_argument("--stride", type=int, help="in the model's pixels (default: the part that a label describes)")
    parser.add_argument("--include-glass", action="store_true", help="skip tissue detection")


def add_opening_options(parser: ArgumentParser, mpp_option: str = "--mpp") -> None:
    add = parser.add_argument
    add(mpp_option, type=float, help="µm per pixel, in place of what one slide records; several must agree with it")
    add("--missing-mpp", type=float, help="µm per pixel of just those slides that record none")
    add("--scene", type=int, metavar="N", help="of a file with several, counted from 1 (default: all)")
    add_coarse_option(parser)


def add_coarse_option(parser: ArgumentParser) -> None:
    parser.add_argument("--allow-coarse", action="store_true", help="take slides over twice as coarse as the model")


def add_settings(parser: ArgumentParser, records: Mapping[str, type[BaseModel]]) -> None:
    """An option for each field of these named settings records. The records convert and check the values."""
    group = parser.add_argument_group("settings")
    for name in dict.fromkeys(name for record in records.values() for name in record.model_fields):
        fields = {owner: record.model_fields[name] for owner, record in records.items() if name in record.model_fields}
        field = next(iter(fields.values()))
        defaults = [
            f"{each.default} for {owner}" if len(records) > 1 else str(each.default)
            for owner, each in fields.items()
            if not each.is_required() and each.default is not None
        ]
        kind: dict[str, Any] = {"action": BooleanOptionalAction} if field.annotation is bool else {}
        if field.annotation is Path:
            kind["type"] = Path
            defaults = []
        if get_origin(field.annotation) is Literal:
            kind["choices"] = get_args(field.annotation)
        group.add_argument(
            f"--{name.replace('_', '-')}",
            default=SUPPRESS,
            **kind,
            help=f"{field.description}{' (default: ' + ', '.join(defaults) + ')' if defaults else ''}",
        )


def given_settings(options: Namespace, records: Mapping[str, type[BaseModel]]) -> dict[str, Any]:
    names = {name for record in records.values() for name in record.model_fields}
    return {name: value for name, value in vars(options).items() if name in names}
