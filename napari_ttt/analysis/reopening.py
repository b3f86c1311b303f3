"""A result folder's tables, read back onto their slide."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from napari_ttt.analysis.records import Run
from napari_ttt.analysis.slide_results import Adaptation, RegionResults, SlideResults
from napari_ttt.context.sweep import ContextSweep
from napari_ttt.data.slide_patches import SlidePatches, grid_for
from napari_ttt.errors import Error
from napari_ttt.inference.prediction import Prediction
from napari_ttt.models.model import Model, Report
from napari_ttt.names import name_key
from napari_ttt.shift.files import ShiftMap
from napari_ttt.slides.grid import Grid
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide
from napari_ttt.tables import BOX_COLUMNS, probability_columns, read_table

_ROWS_AT_ONCE = 50_000


def read_results(runs: Mapping[Path, Run], slide: Slide, model: Model) -> SlideResults:
    """The runs must share their basis, and be of this slide and model."""
    first = next(iter(runs.values()))
    results = SlideResults(slide, model, {"stride": first.stride, "tissue_only": first.tissue_only})
    tables = _Tables(slide, model, first.stride)
    regions: dict[tuple[Path, Region], RegionResults] = {}
    for path, run in runs.items():
        if path.name == "marks.json":
            patches, numbers = tables.read(path.with_suffix(".csv"), ["class"], most=len(model.classes))
            results.marks = {
                tuple(cell): int(each) - 1 for cell, (each,) in zip(patches.cells.tolist(), numbers, strict=True)
            }
        elif path.name == "shift-map.json":
            results.shift_map = tables.shift_map(path.with_suffix(".csv"), run)
        elif path.name == "run.json" and run.region is None and run.adaptation is None:
            results.whole = tables.prediction(path, run)
        else:
            region = run.region or Region.box(0, 0, slide.width, slide.height)
            place = path.parent.parent if path.parent.match("region-*/adapted-*") else path.parent
            _add(regions.setdefault((place, region), RegionResults(region)), path, run, tables)
    results.regions = list(regions.values())
    return results


def _add(results: RegionResults, path: Path, run: Run, tables: "_Tables") -> None:
    if path.name == "context.json":
        results.sweeps = tables.sweep(path.with_suffix(".csv"), run).beside()
    elif path.name == "run.json" and run.adaptation:
        adapted_on = run.adapted_on if "adapted_on" in run.model_fields_set else run.region
        results.adaptations.append(Adaptation(tables.prediction(path, run), Report(**dict(run.adaptation)), adapted_on))
    elif path.name == "run.json":
        results.before = tables.prediction(path, run)


class _Tables:
    def __init__(self, slide: Slide, model: Model, stride: int) -> None:
        self._slide, self._model, self._grid = slide, model, grid_for(slide, model.config, stride)

    def prediction(self, record: Path, run: Run) -> Prediction:
        path = record.with_name("predictions.csv")
        cells, values = self._sorted(path, probability_columns(self._model.classes), self._grid.painted, most=1)
        owners, places = np.divmod(cells, self._grid.split)
        inked_count = run.inked_patches if run.tissue_only else 0
        patches = replace(self._patches(np.unique(owners, axis=0)), inked_count=inked_count)
        if len(cells) != len(patches) * self._grid.split**2:
            raise _damaged(path, "it lacks some cells of a patch")
        values = values[np.lexsort((*places.T[::-1], *owners.T[::-1]))]
        missing = np.array(run.missing_patches, int).reshape(-1, 4)
        return Prediction(patches, self._model.classes, values, missing, run.provenance)

    def shift_map(self, path: Path, run: Run) -> ShiftMap:
        header, _ = read_table(path, BOX_COLUMNS)
        names = [name for name in ("shift", "log_likelihood") if name in header]
        patches, values = self.read(path, names)
        return ShiftMap(patches, dict(zip(names, values.T, strict=True)), "", run.reference_sha256 or "")

    def sweep(self, path: Path, run: Run) -> ContextSweep:
        cells, values = self._read(path, ["context_px", *probability_columns(self._model.classes)], self._grid)
        cells, rows = np.unique(cells, axis=0, return_inverse=True)
        sweep = ContextSweep.empty(self._patches(cells), self._model, run.centre_px, run.fill)
        if not np.isin(values[:, 0], sweep.context_px).all():
            raise _damaged(path, "it has other context sizes than its record")
        sizes = np.searchsorted(-sweep.context_px, -values[:, 0])
        sweep.probabilities[sizes, rows], sweep.is_done[sizes, rows] = values[:, 1:], True
        return replace(sweep, provenance=run.provenance)

    def read(self, path: Path, columns: Sequence[str], most: float | None = None) -> tuple[SlidePatches, np.ndarray]:
        cells, values = self._sorted(path, columns, self._grid, most)
        return self._patches(cells), values

    def _sorted(
        self, path: Path, columns: Sequence[str], grid: Grid, most: float | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """In the grid's order, however the rows were sorted since. Values lie from 0 to `most`, where that is given."""
        cells, values = self._read(path, columns, grid)
        cells, rows = np.unique(cells, axis=0, return_index=True)
        if len(cells) != len(values):
            raise _damaged(path, "it lists a patch twice")
        if most is not None and not np.all((values >= 0) & (values <= most)):
            raise _damaged(path, f"it has a value outside 0 to {most}")
        return cells, values[rows]

    def _read(self, path: Path, columns: Sequence[str], grid: Grid) -> tuple[np.ndarray, np.ndarray]:
        cells, values = [], []
        for numbers in _numbers(path, [*BOX_COLUMNS, *columns]):
            cells.append(grid.cells_of(numbers[:, :4]))
            values.append(numbers[:, 4:].astype(np.float32))
            if not np.array_equal(grid.boxes(cells[-1]), numbers[:, :4]):
                raise _damaged(path, "it has a patch that is not on its record's grid")
        if not cells:
            raise _damaged(path, "it has no rows")
        return np.concatenate(cells), np.concatenate(values)

    def _patches(self, cells: np.ndarray) -> SlidePatches:
        return SlidePatches(self._slide, self._grid, cells, self._model.config.patch_size_pixels, len(cells))


def _numbers(path: Path, columns: Sequence[str]) -> Iterator[np.ndarray]:
    header, rows = read_table(path, columns)
    places = [header.index(name_key(column)) for column in columns]

    def parsed(line: int, cells: list[str]) -> list[float]:
        try:
            return [float(cells[place].replace(",", ".")) for place in places]
        except (ValueError, IndexError) as error:
            raise _damaged(path, f"line {line} lacks a number") from error

    while block := [parsed(*row) for row in islice(rows, _ROWS_AT_ONCE)]:
        yield np.array(block)


def _damaged(path: Path, cause: str) -> Error:
    return Error(f"{path} cannot be used, since {cause}: restore it, or run the slide again.")
