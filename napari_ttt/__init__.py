"""Class maps, test-time adaptation, domain shift and context ablation on whole-slide images."""

import lazy_loader

# The names are listed in __init__.pyi and load on first use, so this import needs neither torch nor Qt.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.1.0"
