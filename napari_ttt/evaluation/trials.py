"""Running a method on assembled slides."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from napari_ttt.adaptation.api import apply_method, configure
from napari_ttt.adaptation.method import Method, Target
from napari_ttt.data.labelled import Dataset
from napari_ttt.data.patches import LoadedPatches
from napari_ttt.data.reading import load_pixels
from napari_ttt.errors import Error
from napari_ttt.evaluation.assembly import AssembledRegion, AssembledSlide
from napari_ttt.evaluation.settings import AS_IS
from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.model import Model
from napari_ttt.progress import silent
from napari_ttt.tasks.shifts import simulate
from napari_ttt.training.scoring import area_confusions


def parse_method(text: str) -> Method:
    """Read a method with any settings, as in `adabn` or `adabn:scope=slide,prior=16`."""
    name, _, listed = text.partition(":")
    pairs = [pair.partition("=") for pair in listed.split(",") if pair.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise Error(f"{text!r} cannot be read: write a method's settings as in adabn:scope=slide,prior=16.")
    return configure(name.strip().lower(), {key.strip().replace("-", "_"): value.strip() for key, _, value in pairs})


def step_size_method(step_size: float) -> str:
    return f"ttt-simclr:step_size={step_size:g}"


class Unadapted(NamedTuple):
    """Why a method left the model as it was."""

    reason: str
    failed: bool  # it could not run, as against running and declining to change anything


def try_to_adapt(method: Method, target: Target) -> Model | Unadapted:
    try:
        adapted = apply_method(method, target)
    except Error as error:
        return Unadapted(str(error), failed=True)
    assert adapted.report is not None
    return Unadapted(adapted.report.summary, failed=False) if adapted.report.declined else adapted


@dataclass(frozen=True)
class Tally:
    """How often a method was tried, and why it did not adapt."""

    attempts: int
    declines: Counter[str]  # by reason
    failures: Counter[str]

    @classmethod
    def of(cls, outcomes: Sequence[Unadapted | None]) -> "Tally":
        declines = Counter(each.reason for each in outcomes if each and not each.failed)
        failures = Counter(each.reason for each in outcomes if each and each.failed)
        return cls(len(outcomes), declines, failures)

    @property
    def never_ran(self) -> bool:
        return 0 < self.attempts == self.failures.total()

    def notes(self, units: str) -> list[str]:
        """Each follows the method's name in a sentence, and gives the commonest reason."""
        notes = []
        if self.failures:
            counted = "" if self.never_ran else ", which count unadapted"
            reason, _ = self.failures.most_common(1)[0]
            notes.append(f"could not run on {self.failures.total()} of {self.attempts} {units}{counted}: {reason}")
        if self.declines:
            reason, _ = self.declines.most_common(1)[0]
            notes.append(f"left {self.declines.total()} of {self.attempts} {units} unadapted: {reason}")
        return notes


class Condition(NamedTuple):
    """What the regions that are scored together have in common."""

    data: str
    shift: str
    mix: str  # of the region's classes
    slide: str  # the mix of the slide around it
    size: int


@dataclass(frozen=True, eq=False)
class Trial:
    """One method on one region. Where it did not adapt, `after` is the unadapted map, as a user would be left with."""

    condition: Condition
    slide_number: int
    region: AssembledRegion
    labels: np.ndarray
    before: np.ndarray  # probabilities or, from a segmenter, each patch's confusion
    after: np.ndarray
    unadapted: Unadapted | None = None


def tally(trials: Sequence[Trial]) -> Tally:
    return Tally.of([trial.unadapted for trial in trials])


class Bench:
    """A model and assembled slides under one shift. Every method meets the same pixels."""

    def __init__(
        self,
        name: str,
        model: Model,
        data: Dataset,
        slides: Sequence[AssembledSlide],
        shift: str,
        runtime: Runtime,
        seed: int,
    ) -> None:
        self._name = name
        self._model = model
        self._data = data
        self._slides = slides
        self._shift = shift
        self._runtime = runtime
        self._seed = seed
        self._used = np.unique(np.concatenate([slide.patches for slide in slides]))
        pixels = load_pixels(data.patches.subset(self._used), torch.device("cpu"))
        self._pixels = pixels if shift == AS_IS else simulate(pixels, shift, 1.0, seed)
        self._before = self._classify(model, self._used)

    def run(self, method: Method, sizes: Sequence[int] | None = None, repeats: int | None = None) -> Iterator[Trial]:
        """Try the method on the regions of these sizes in the first `repeats` repeats, or by default on all."""
        for number, slide in enumerate(self._slides):
            regions = [region for region in slide.regions if sizes is None or len(region.patches) in sizes]
            if not regions or (repeats is not None and slide.repeat >= repeats):
                continue
            groups = [regions] if method.looks_at_slide else [[region] for region in regions]
            for group in groups:
                yield from self._run_group(method, number, group)

    def _run_group(self, method: Method, slide_number: int, regions: Sequence[AssembledRegion]) -> Iterator[Trial]:
        """These regions share one adaptation."""
        slide = self._slides[slide_number]
        scored = np.unique(np.concatenate([region.patches for region in regions]))
        after, unadapted = self._adapt(method, slide.patches if method.looks_at_slide else scored, scored)
        for region in regions:
            patches = region.patches
            yield Trial(
                Condition(self._name, self._shift, region.mix, slide.mix, len(patches)),
                slide_number,
                region,
                self._data.labels[patches],
                self._before[self._rows(patches)],
                after[np.searchsorted(scored, patches)],
                unadapted,
            )

    def _adapt(self, method: Method, seen: np.ndarray, scored: np.ndarray) -> tuple[np.ndarray, Unadapted | None]:
        before = self._before[self._rows(scored)]
        outcome = try_to_adapt(method, Target(self._model, [self._source(seen)], self._runtime, self._seed, silent))
        if isinstance(outcome, Unadapted):
            return before, outcome
        try:
            return self._classify(outcome, scored), None
        except Error as error:  # a step that diverged shows only in the map
            return before, Unadapted(str(error), failed=True)

    def _rows(self, patches: np.ndarray) -> np.ndarray:
        """Find these patches of the data among those that are loaded."""
        return np.searchsorted(self._used, patches)

    def _source(self, patches: np.ndarray) -> LoadedPatches:
        return LoadedPatches(self._pixels[torch.from_numpy(self._rows(patches))])

    def _classify(self, model: Model, patches: np.ndarray) -> np.ndarray:
        if self._data.masks is not None:
            return area_confusions(model, self._source(patches), self._data.masks.subset(patches), self._runtime)
        return engine_for(model.network, self._runtime).classify(self._source(patches)).probabilities
