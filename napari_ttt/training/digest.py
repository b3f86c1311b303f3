"""Telling whether a run goes on with the data that it began with. The data may move, so no path counts."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch

from napari_ttt.data.labelled import Dataset
from napari_ttt.data.leakage import file_digest, slide_digest
from napari_ttt.data.patches import FilePatches, JoinedPatches, Patches
from napari_ttt.data.recoloured import Recoloured
from napari_ttt.data.slide_patches import SlidePatches

_CPU = torch.device("cpu")
_SAMPLED_PATCHES = 8
_CHUNK_PATCHES = 64


class DataDigest(NamedTuple):
    outline: str  # of the labels, the groups and a few patches
    content: str  # of every patch and mask

    def matches(self, outline: str, content: str | None) -> bool:
        """Format 1 allows a run that records the outline alone."""
        return outline == self.outline and content in (None, self.content)


def data_digest(data: Dataset, tests: Mapping[str, Dataset]) -> DataDigest:
    outline = hashlib.sha256()
    sources: list[Patches] = []
    for each in (data, *tests.values()):
        _, pixels = each.patches.read_intact(each.patches.sample_indices(_SAMPLED_PATCHES, seed=0), _CPU)
        for column in (each.classes, each.labels, each.slides, each.regions, each.domains, each.splits, pixels):
            if column is not None:
                outline.update(np.asarray(column).tobytes())
        sources.append(each.patches)
        if each.masks is not None:
            sources.append(each.masks)
    return DataDigest(outline.hexdigest(), content_digest(sources))


def content_digest(sources: Iterable[Patches]) -> str:
    """Each image file is read once and is not decoded. A slide stands for its patches by its fingerprint."""
    digest = hashlib.sha256()
    for source in sources:
        for piece in _content_of(source):
            digest.update(piece)
    return digest.hexdigest()


def _content_of(patches: Patches) -> Iterator[bytes]:
    if isinstance(patches, FilePatches):
        yield from map(file_digest, patches.paths)
    elif isinstance(patches, SlidePatches):
        yield slide_digest(patches.slide)
        yield patches.boxes.tobytes()
    elif isinstance(patches, JoinedPatches):
        yield patches.owners.tobytes()
        yield patches.rows.tobytes()
        for part in patches.parts:
            yield from _content_of(part)
    elif isinstance(patches, Recoloured):
        yield from _content_of(patches.original)
        yield from (weights.cpu().numpy().tobytes() for weights in patches.colour.state_dict().values())
    else:
        for indices in patches.chunks(_CHUNK_PATCHES):
            yield patches.read(indices, _CPU).numpy().tobytes()
