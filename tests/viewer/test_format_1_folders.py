"""The first release's result folders open whole in the viewer."""

import json

import numpy as np
import pytest
from desk import SMALL_MODEL
from support import FORMAT_1, assert_is_stored_map, stored_table

from napari_ttt.shift.likelihood import LIKELIHOOD_COLUMN
from napari_ttt.shift.maps import SHIFT_COLUMN
from napari_ttt.slides.marks import marked_cells


@pytest.fixture
def reopen(desk):
    def reopen(folder):
        desk.begin(FORMAT_1 / "slides/tiled.tiff", SMALL_MODEL)
        desk.files.open_results(folder)
        state = desk.settle()
        assert "left out" not in state.message
        return state.analysis

    return reopen


def assert_has_the_slides_maps(analysis, folder):
    assert_is_stored_map(analysis.class_map, folder)
    boxes, values = stored_table(folder / "shift-map.csv")
    assert np.array_equal(analysis.slide_map.boxes, boxes)
    np.testing.assert_allclose(analysis.slide_map[SHIFT_COLUMN], values[:, 0], rtol=1e-6)


def test_a_viewers_folder_has_its_maps_regions_adaptations_sweeps_and_marks(reopen):
    folder = FORMAT_1 / "viewer-results/tiled"
    analysis = reopen(folder)
    assert_has_the_slides_maps(analysis, folder)
    cells = marked_cells(analysis.marks, analysis.basis.grid, analysis.classes)
    marks = {cell: found.mark.name for cell, found in cells.items()}
    assert marks == {(4, 4): "prostate", (5, 5): "ovary", (6, 5): "prostate"}
    methods = [[adaptation.report.method for adaptation in result.adaptations] for result in analysis.regions]
    assert methods == [["reinhard", "adabn"], ["adabn"]]
    for number, result in enumerate(analysis.regions, 1):
        place = folder / f"region-{number}"
        assert_is_stored_map(result.before, place)
        for order, adaptation in enumerate(result.adaptations, 1):
            assert_is_stored_map(adaptation.after, place / f"adapted-{order}")
        _, values = stored_table(place / "context.csv")
        sweep = result.sweep
        np.testing.assert_allclose(np.sort(sweep.probabilities[sweep.is_done, 1]), np.sort(values[:, 2]), atol=1e-6)


def test_a_commands_folder_has_its_maps_and_its_sweep(reopen):
    folder = FORMAT_1 / "command-results/tiled"
    analysis = reopen(folder)
    assert_has_the_slides_maps(analysis, folder)
    assert len(analysis.slide_map[LIKELIHOOD_COLUMN]) == 238
    assert [len(result.before.patches) for result in analysis.regions] == [238, 12]
    assert analysis.regions[1].sweep.is_complete


def test_an_adapted_map_alone_gets_an_unadapted_one_of_the_same_patches(reopen):
    folder = FORMAT_1 / "adapted-results/tiled"
    (result,) = reopen(folder).regions
    assert_is_stored_map(result.after, folder)
    assert np.array_equal(result.before.boxes, result.after.boxes)


def test_a_stored_map_that_took_ink_for_tissue_says_so_also_once_exported_again(reopen, desk, tmp_path):
    reopen(FORMAT_1 / "command-results/tiled")
    assert "took any ink for tissue" in " ".join(desk.state.notes)
    desk.files.export_folder(tmp_path)
    desk.settle()
    assert json.loads((tmp_path / "tiled/run.json").read_text())["inked_patches"] is None
