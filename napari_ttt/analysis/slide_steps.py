"""The steps that go over the whole slide. Their maps are delivered as they fill in."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from napari_ttt.analysis.references import ReadReference
from napari_ttt.analysis.scores import SCORES, OutputScore, PixelScore
from napari_ttt.analysis.steps import Run, Step
from napari_ttt.analysis.work import ReferenceChoice
from napari_ttt.data.slide_patches import SlidePatches, judge_grid
from napari_ttt.errors import Error
from napari_ttt.inference.int8_engine import engine_for_map
from napari_ttt.inference.outputs import Outputs
from napari_ttt.inference.patch_map import MapFiller, PatchMap
from napari_ttt.inference.prediction import provenance_of
from napari_ttt.models.reference import FeatureSample
from napari_ttt.progress import Occasionally, counted
from napari_ttt.records import Record
from napari_ttt.shift.sampling import FeatureSampler, sample_features, sample_of
from napari_ttt.slides.region import Region

Scorer = Callable[[Outputs], np.ndarray]


@dataclass(frozen=True)
class JudgeTissue(Step[np.ndarray]):
    """Gives (rows, columns): whether each patch is glass, tissue or ink."""

    most_held = 1

    def run(self, run: Run) -> np.ndarray:
        return judge_grid(self.basis.slide, self.basis.model.config, self.basis.grid)


@dataclass(frozen=True)
class MapScore(Step[PatchMap]):
    column: str
    reference: ReferenceChoice | None  # None too where the score does not depend on it
    region: Region | None = None

    def run(self, run: Run) -> PatchMap:
        score = SCORES[self.column]
        if isinstance(score, OutputScore):
            return _map_outputs(run, self.blank(run), {self: self.scorer(run)})
        assert isinstance(score, PixelScore)
        score.require(run.model, None)
        filling = _Filling(run, {self: self.blank(run)}, provenance_of(run.model, run.runtime))
        chunks = score.stream(run.model, filling.patches, run.runtime, filling.unfinished)
        for indices, values in filling.counted(chunks, f"Mapping the {score.title}"):
            filling.fillers[self].add(indices, values)
        return filling.finish(self)

    def blank(self, run: Run, patches: SlidePatches | None = None) -> PatchMap:
        return run.begun(self) or PatchMap.blank_score_map(patches or self.basis.select(self.region), self.column)

    def scorer(self, run: Run) -> Scorer:
        score = SCORES[self.column]
        assert isinstance(score, OutputScore)
        reference = run.need(ReadReference(self.basis, self.reference)) if self.reference else None
        return score.scorer(run.model, reference)


@dataclass(frozen=True)
class MapClasses(Step[PatchMap]):
    along_with: Sequence[MapScore] = field(default=(), compare=False)  # scores to take from the same pass

    def run(self, run: Run) -> PatchMap:
        start = run.begun(self) or PatchMap.blank_class_map(self.basis.select(None), run.model.classes)
        run.keep(self, start)
        scorers: dict[Step, Scorer] = {self: lambda outputs: outputs.by_cell}
        for step in self.along_with:
            with suppress(Error):  # it is raised again if that score is asked for
                if not run.has(step):
                    scorers[step] = step.scorer(run)
        return _map_outputs(run, start, scorers)


@dataclass(frozen=True)
class SampleSlide(Step[FeatureSample]):
    """The features of a sample of all the tissue. An unbroken pass of MapClasses gives them for nothing."""

    most_held = 1

    def run(self, run: Run) -> FeatureSample:
        patches = run.need(MapClasses(self.basis)).patches
        return sample_features(sample_of(patches), run.model, run.runtime, run.progress)[0]


def _map_outputs(run: Run, start: PatchMap, scorers: dict[Step, Scorer]) -> PatchMap:
    """Go on from `start` with the first step's map, and fill in the others' along with it."""
    first, *others = scorers
    patches = start.patches
    starts = {first: start} | {step: step.blank(run, patches) for step in others if isinstance(step, MapScore)}
    network = run.model.network
    engine = engine_for_map(network, run.runtime, patches, run.progress)
    filling = _Filling(run, starts, provenance_of(run.model, run.runtime, engine))
    gives_sample = isinstance(first, MapClasses) and filling.is_fresh and engine.precision != "int8"
    sampler = FeatureSampler(patches) if gives_sample else None
    chunks = engine.stream(patches, network.layers, filling.unfinished)
    for indices, outputs in filling.counted(chunks, "Mapping"):
        for step, scorer in scorers.items():
            filling.fillers[step].add(indices, scorer(outputs))
        if sampler:
            sampler.add(indices, outputs)
    for step in others:
        run.keep(step, filling.finish(step))
    if sampler:
        run.keep(SampleSlide(first.basis), sampler.finish())
    return filling.finish(first)


class _Filling:
    """Several maps of the same patches, filled in by one pass."""

    def __init__(self, run: Run, starts: dict[Step, PatchMap], provenance: Record) -> None:
        self._run = run
        self._provenance = provenance
        self.fillers = {step: MapFiller(start) for step, start in starts.items()}
        self.patches = next(iter(starts.values())).patches
        self._was_done = np.all([filler.is_done for filler in self.fillers.values()], axis=0)
        self.is_fresh = not self._was_done.any()

    def unfinished(self, chunks: list[np.ndarray]) -> Iterator[np.ndarray]:
        """Whole chunks, so that a patch's batch does not depend on where the work was cut short."""
        return self._run.order(self.patches, [chunk for chunk in chunks if not self._was_done[chunk].all()])

    def counted(self, chunks: Iterator[tuple], stage: str) -> Iterator[tuple]:
        deliver = Occasionally(self._deliver)
        for chunk in counted(chunks, self._run.progress, stage, len(self.patches), int(self._was_done.sum())):
            yield chunk
            deliver()

    def _deliver(self) -> None:
        for step, filler in self.fillers.items():
            self._run.keep(step, filler.snapshot(self._provenance))

    def finish(self, step: Step) -> PatchMap:
        return self.fillers[step].finish(self._provenance)
