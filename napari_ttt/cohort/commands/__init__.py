"""Each file here is named after a command, and defines its `Command` as `COMMAND`."""

import importlib
import pkgutil

from napari_ttt.cohort.command import Command
from napari_ttt.errors import Error


def command_named(name: object) -> type[Command]:
    """Only that command is imported, so that a class map does not wait for the plotting libraries."""
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    if not isinstance(name, str) or name not in names:
        raise Error(f"There is no command {name!r} for a cohort: choose from {', '.join(names)}.")
    return importlib.import_module(f"{__name__}.{name}").COMMAND
