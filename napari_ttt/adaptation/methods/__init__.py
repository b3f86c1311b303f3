"""Each file here defines one `Method`. Its docstring is what the dock says about it."""

import importlib
import inspect
import pkgutil

from napari_ttt.adaptation.method import Method

_found = [
    member
    for module in pkgutil.iter_modules(__path__)
    for _, member in inspect.getmembers(importlib.import_module(f"{__name__}.{module.name}"), inspect.isclass)
    if issubclass(member, Method) and not inspect.isabstract(member)
]
METHODS: dict[str, type[Method]] = {each.name: each for each in sorted(_found, key=lambda each: each.name != "auto")}
