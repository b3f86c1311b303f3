"""The names by which people mark tissue that does not belong to the shape around it."""

import re

from napari_ttt.names import name_key

EXCLUSION = "Exclusion"
_OUTSIDE = re.compile(r"exclusions?[-_\d]*|_2")  # ASAP's group, and its name in part of CAMELYON16
_IGNORED = re.compile(r"(ignored?|excluded?)[-_\d]*|.+\*(:.*)?")  # QuPath ignores any class that ends in a star
_QUPATH_REGION = "region*"


def is_exclusion(name: str) -> bool:
    return is_reserved(name) and not is_outline(name)


def is_outline(name: str) -> bool:
    """QuPath's Region* says where to look, and nothing about the tissue there."""
    return name_key(name) == _QUPATH_REGION


def is_reserved(name: str) -> bool:
    """Whether the name says how to treat a shape, and is no class of tissue."""
    return means_outside(name) or _IGNORED.fullmatch(name_key(name)) is not None


def means_outside(name: str) -> bool:
    """Whether the tissue is known to be like that which no shape covers. That of other exclusions is unknown."""
    return _OUTSIDE.fullmatch(name_key(name)) is not None
