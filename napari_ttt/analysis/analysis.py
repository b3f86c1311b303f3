"""All that is known about a slide: a person's work on it, and the results under each model and grid."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Any, Self

import numpy as np

from napari_ttt.analysis.basis import Basis
from napari_ttt.analysis.choices import Choices
from napari_ttt.analysis.equality import is_same
from napari_ttt.analysis.references import ReadReference
from napari_ttt.analysis.region import RegionAnalysis
from napari_ttt.analysis.region_steps import AdaptModel, Classify, RegionStep
from napari_ttt.analysis.saving import write_analysis
from napari_ttt.analysis.scores import SCORES, Score
from napari_ttt.analysis.slide_steps import JudgeTissue, MapClasses, MapScore
from napari_ttt.analysis.steps import Result, Step, is_complete
from napari_ttt.analysis.work import Recipe, Selection, Trials, Work
from napari_ttt.context.border import Borders
from napari_ttt.context.sweep import ContextSweep
from napari_ttt.files import new_folder
from napari_ttt.inference.patch_map import PatchMap
from napari_ttt.models.history import Report
from napari_ttt.models.reference import PROFILE_NAME, FeatureSample, Reference
from napari_ttt.shift.likelihood import Likelihood
from napari_ttt.shift.measure import Shift
from napari_ttt.slides.annotations.shapes import Annotations
from napari_ttt.slides.marks import Mark
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """All that is known about a slide. It never changes, and two are equal where they would save the same.

    Attributes
    ----------
    before, after, report, shift, likelihood, sweep
        The selected region's results, each None where there is none. Without a region, `before` is the slide's map.
    regions : list of RegionAnalysis
        Every region, each with those same names.
    slide_map : PatchMap or None
        The whole slide's probabilities and scores.
    marks : list of (x, y, name)
    annotations : Annotations or None
    others : list of Analysis
        The results under other models and grids.
    notes : tuple of str
        What loading left out, and why.

    Examples
    --------
    >>> results = ttt.analyse(slide, model, region, centre=140)
    >>> results.save("case")
    >>> ttt.load_results("case", slide) == results
    True
    """

    basis: Basis  # the model and grid in use
    work: Work = field(default_factory=Work)
    selected: Region | None = None
    results: Mapping[Step, Any] = field(default_factory=dict)  # oldest first
    choices_by_basis: Mapping[Basis, Choices] = field(default_factory=dict)  # the latest in use last
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"Analysis({self.slide.name!r}, {self.basis.model.name!r}, {len(self.work.regions)} regions)"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Analysis) and is_same(self._content(), other._content())

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write everything into a new folder, which `load_results` and the viewer open.

        Parameters
        ----------
        folder : path
            It appears whole or not at all, and never replaces one that holds anything.
        """
        with new_folder(Path(folder).expanduser()) as draft:
            write_analysis(draft, self)

    # What it knows

    @property
    def slide(self) -> Slide:
        return self.basis.slide

    @property
    def classes(self) -> list[str]:
        return self.basis.model.classes

    @property
    def marks(self) -> list[Mark]:
        return list(self.work.marks.values())

    @property
    def annotations(self) -> Annotations | None:
        return self.work.annotations

    @property
    def choices(self) -> Choices:
        return self.choices_by_basis.get(self.basis, Choices())

    @cached_property
    def borders(self) -> Borders:
        return Borders.of(self.basis.model.config, self.choices.centre_px, self.choices.fill)

    def get(self, step: Step[Result]) -> Result | None:
        """Its result, finished or not."""
        return self.results.get(step)

    def complete(self, step: Step[Result]) -> Result | None:
        result = self.get(step)
        return result if is_complete(result) else None

    @property
    def regions(self) -> list[RegionAnalysis]:
        return [self.region_of(selection) for selection in self.work.regions.values()]

    def region_of(self, selection: Selection) -> RegionAnalysis:
        return RegionAnalysis(self, selection)

    @property
    def region(self) -> RegionAnalysis | None:
        """The selected one."""
        selection = self.selected and self.work.regions.get(self.selected.digest)
        return self.region_of(selection) if selection else None

    @property
    def before(self) -> PatchMap | None:
        return self.region.before if self.region else self.complete(self.class_map_step)

    @property
    def after(self) -> PatchMap | None:
        return self.region.after if self.region else None

    @property
    def report(self) -> Report | None:
        return self.region.report if self.region else None

    @property
    def shift(self) -> Shift | None:
        return self.region.shift if self.region else None

    @property
    def likelihood(self) -> Likelihood | None:
        return self.region.likelihood if self.region else None

    @property
    def sweep(self) -> ContextSweep | None:
        return self.region.sweep if self.region else None

    @property
    def class_map(self) -> PatchMap | None:
        """Of the whole slide, as far as it is filled in."""
        return self.get(self.class_map_step)

    @property
    def slide_map(self) -> PatchMap | None:
        maps = [*filter(None, (self.complete(self.class_map_step), self.scores_in(None)))]
        return reduce(PatchMap.joined, maps) if maps else None

    def scores_in(self, region: Region | None) -> PatchMap | None:
        """Every finished score, as one map."""
        maps = [*filter(None, (self.complete(self.score_step(column, region)) for column in SCORES))]
        maps.sort(key=lambda each: -len(each.patches))
        return reduce(PatchMap.joined, maps) if maps else None

    @property
    def tissue_kinds(self) -> np.ndarray | None:
        return self.get(self.tissue_step)

    @property
    def reference_name(self) -> str:
        return self.work.reference.name if self.work.reference else PROFILE_NAME

    @property
    def chosen_reference(self) -> Reference | None:
        """None where it is the model's profile, or has not been read yet."""
        return self.get(self.reference_step) if self.reference_step else None

    @property
    def others(self) -> list["Analysis"]:
        """The latest in use first."""
        views = (replace(self, basis=basis) for basis in reversed([*self.choices_by_basis]) if basis != self.basis)
        return [view for view in views if any(view._saved_results())]

    # The steps that are not a region's

    @property
    def available_scores(self) -> Mapping[str, Score]:
        return SCORES

    @property
    def class_map_step(self) -> MapClasses:
        from_same_pass = [column for column, score in SCORES.items() if score.comes_with_class_map]
        return MapClasses(self.basis, [self.score_step(column) for column in from_same_pass])

    def score_step(self, column: str, region: Region | None = None) -> MapScore:
        return MapScore(
            self.basis, column, self.work.reference if SCORES[column].depends_on_reference else None, region
        )

    @property
    def tissue_step(self) -> JudgeTissue:
        return JudgeTissue(self.basis)

    @property
    def reference_step(self) -> ReadReference | None:
        return ReadReference(self.basis, self.work.reference) if self.work.reference else None

    def adapted_model_step(self, recipe: Recipe) -> AdaptModel:
        return AdaptModel(self.basis, recipe)

    # Other analyses, made from this one

    def with_result(self, step: Step[Result], result: Result) -> Self:
        """A finished result stays, since another of the same step can only be the same."""
        if self.complete(step) is not None:
            return self
        results = {**self.results, step: result}
        if step.most_held:
            for oldest in [each for each in results if type(each) is type(step)][: -step.most_held]:
                del results[oldest]
        return replace(self, results=results)

    def with_work(self, work: Work) -> Self:
        return replace(self, work=work)

    def with_trials(self, region: Region, trials: Trials) -> Self:
        return self.with_work(self.work.with_trials(self.basis.digest, region, trials))

    def with_choices(self, **changes: Any) -> Self:
        return replace(self, choices_by_basis={**self.choices_by_basis, self.basis: replace(self.choices, **changes)})

    def selecting(self, selection: Selection | None) -> Self:
        if selection is None:
            return replace(self, selected=None)
        return replace(self, work=self.work.with_region(selection), selected=selection.region)

    def without_region(self, region: Region) -> Self:
        selected = None if region == self.selected else self.selected
        return replace(self, work=self.work.without_region(region), selected=selected)._without_results_of(region)

    def under(self, basis: Basis) -> Self:
        """With another model or grid in use. The work stays, and so do the results so far."""
        choices = {self.basis: self.choices, **self.choices_by_basis}
        choices[basis] = choices.pop(basis, Choices())
        return replace(self if basis == self.basis else self.released(), basis=basis, choices_by_basis=choices)

    def released(self) -> Self:
        """Without its adapted models and its pictures."""
        return replace(self, results={step: result for step, result in self.results.items() if not step.most_held})

    def bytes_under(self, basis: Basis) -> int:
        return sum(_size_of(result) for step, result in self.results.items() if step.basis == basis)

    def without_results_under(self, basis: Basis) -> Self:
        return replace(self, results={step: result for step, result in self.results.items() if step.basis != basis})

    def merged(self, stored: "Analysis") -> Self:
        """With the work and the results of one that was loaded, whose model and grid come into use."""
        merged = self.under(stored.basis)
        for step in (step for step in stored.results if isinstance(step, Classify) and step in self.results):
            # An earlier release chose other patches, and all of a region's results must share theirs.
            if not np.array_equal(self.results[step].patches.cells, stored.results[step].patches.cells):
                merged = merged._without_results_of(step.region, step.basis)
        added = {
            step: result for step, result in stored.results.items() if is_complete(result) or merged.get(step) is None
        }
        return replace(
            merged,
            work=self.work.merged(stored.work),
            selected=stored.selected or self.selected,
            results={**merged.results, **added},
            choices_by_basis={**merged.choices_by_basis, **stored.choices_by_basis},
        ).under(stored.basis)

    def _without_results_of(self, region: Region, basis: Basis | None = None) -> Self:
        def is_dropped(step: Step) -> bool:
            return isinstance(step, RegionStep) and step.region == region and basis in (None, step.basis)

        return replace(self, results={step: result for step, result in self.results.items() if not is_dropped(step)})

    def _saved_results(self) -> Iterator[object]:
        """Under the model and grid in use, and today's settings. It has None in the place of each that is lacking."""
        yield self.complete(self.class_map_step)
        yield self.scores_in(None)
        for region in self.regions:
            yield from (region.before, region.scores, region.shift, region.sweeps)
            for recipe in (None, *(attempt.recipe for attempt in region.trials.attempts)):
                yield from (region.adaptation_by(recipe), region.likelihood_by(recipe), region.features_by(recipe))

    def _content(self) -> object:
        by_basis = {view.basis.digest: (view.choices, list(view._saved_results())) for view in (self, *self.others)}
        return self.basis.digest, self.work, list(self.work.regions), self.selected, by_basis


def _size_of(result: object) -> int:
    if isinstance(result, FeatureSample):
        return sum(values.nbytes for values in result.features.values())
    return getattr(result, "nbytes", 0)
