"""A result folder's tables, read back onto their slide, however a spreadsheet has sorted and saved them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from napari_ttt.analysis.basis import Basis
from napari_ttt.analysis.records import RunRecord, damaged
from napari_ttt.context.border import Borders
from napari_ttt.context.sweep import ContextSweep
from napari_ttt.data.slide_patches import SlidePatches
from napari_ttt.inference.patch_map import PROBABILITIES, PatchMap
from napari_ttt.models.identity import ModelIdentity
from napari_ttt.names import name_key
from napari_ttt.slides.grid import Grid
from napari_ttt.tables import BOX_COLUMNS, probability_columns, read_table

_ROWS_AT_ONCE = 50_000


def read_class_map(path: Path, record: RunRecord, basis: Basis) -> PatchMap:
    grid = basis.grid
    classes = basis.model.classes
    painted_cells, values = _read_each_once(path, probability_columns(classes), grid.painted)
    if not np.all((values >= 0) & (values <= 1)):
        raise damaged(path, "it has a value outside 0 to 1")
    owners, within = np.divmod(painted_cells, grid.split)
    patches = patches_at(np.unique(owners, axis=0), record, basis)
    if len(painted_cells) != len(patches) * grid.split**2:
        raise damaged(path, "it lacks some cells of a patch")
    by_patch = values[np.lexsort((*within.T[::-1], *owners.T[::-1]))].reshape(len(patches), -1, len(classes))
    return PatchMap(patches, {PROBABILITIES: by_patch}, classes, _missing_boxes(record), record.provenance)


def read_score_maps(path: Path, record: RunRecord, basis: Basis, known: Sequence[str]) -> dict[str, PatchMap]:
    """A map for each of the `known` columns that the table has. A NaN is a patch on a damaged tile."""
    header, _ = read_table(path, BOX_COLUMNS)
    names = [name for name in known if name_key(name) in header]
    cells, values = _read_each_once(path, names, basis.grid)
    maps = {}
    for name, column in zip(names, values.T, strict=True):
        is_intact = ~np.isnan(column)
        missing_boxes = np.vstack([_missing_boxes(record), basis.grid.boxes(cells[~is_intact])])
        patches = patches_at(cells[is_intact], record, basis)
        maps[name] = PatchMap(patches, {name: column[is_intact]}, [], missing_boxes, record.provenance)
    return maps


def read_sweep_cells(path: Path, grid: Grid) -> np.ndarray:
    return np.unique(_read(path, [], grid)[0], axis=0)


def read_sweep(path: Path, patches: SlidePatches, model: ModelIdentity, borders: Borders) -> ContextSweep:
    """Onto these patches, of which the table of an unfinished sweep has only some."""
    sweep = ContextSweep.blank(patches, model, borders)
    table_grid = replace(patches.grid, origin_px=np.zeros(2, int))
    cells, values = _read(path, ["context_px", *probability_columns(model.classes)], table_grid, patches.grid.origin_px)
    if not np.isin(values[:, 0], sweep.context_px).all():
        raise damaged(path, "it has other context sizes than its record")
    indices = PatchMap(patches, {}).indices_of(cells)
    if np.any(indices < 0):
        raise damaged(path, "it has a patch that its region lacks")
    sizes = np.searchsorted(-sweep.context_px, -values[:, 0])
    sweep.probabilities[sizes, indices] = values[:, 1:]
    sweep.is_done[sizes, indices] = True
    return sweep


def patches_at(cells: np.ndarray, record: RunRecord, basis: Basis) -> SlidePatches:
    drawn_from = len(cells) + len(record.missing_patches)
    return SlidePatches(
        basis.slide, basis.grid, cells, basis.model.config.patch_size_pixels, drawn_from, record.inked_count
    )


def read_numbers(path: Path, columns: Sequence[str]) -> Iterator[np.ndarray]:
    """Blocks of rows."""
    header, rows = read_table(path, columns)
    positions = [header.index(name_key(column)) for column in columns]

    def parsed(line: int, cells: list[str]) -> list[float]:
        try:
            return [float(cells[position].replace(",", ".")) for position in positions]
        except (ValueError, IndexError) as error:
            raise damaged(path, f"line {line} lacks a number") from error

    is_empty = True
    while block := [parsed(*row) for row in islice(rows, _ROWS_AT_ONCE)]:
        is_empty = False
        yield np.array(block)
    if is_empty:
        raise damaged(path, "it has no rows")


def _missing_boxes(record: RunRecord) -> np.ndarray:
    return np.array(record.missing_patches, int).reshape(-1, 4)


def _read_each_once(path: Path, columns: Sequence[str], grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """In the grid's order."""
    cells, values = _read(path, columns, grid)
    cells, rows = np.unique(cells, axis=0, return_index=True)
    if len(cells) != len(values):
        raise damaged(path, "it lists a patch twice")
    return cells, values[rows]


def _read(
    path: Path, columns: Sequence[str], grid: Grid, origin_px: np.ndarray | int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cell, and its numbers in these columns. The boxes count from `origin_px`."""
    cells = []
    values = []
    for numbers in read_numbers(path, [*BOX_COLUMNS, *columns]):
        numbers[:, :2] -= origin_px
        cells.append(grid.cells_of(numbers[:, :4]))
        values.append(numbers[:, 4:].astype(np.float32))
        if not np.array_equal(grid.boxes(cells[-1]), numbers[:, :4]):
            raise damaged(path, "it has a patch that is not on its record's grid")
    return np.concatenate(cells), np.concatenate(values)
