"""Each file here defines one `Method`. Its docstring is what the dock says about it."""

import importlib
import pkgutil

from napari_ttt.adaptation.method import Method

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

METHODS: dict[str, type[Method]] = {
    method.name: method for method in sorted(Method.__subclasses__(), key=lambda each: (each.name != "auto", each.name))
}
