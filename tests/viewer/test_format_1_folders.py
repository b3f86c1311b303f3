"""The first release's result folders open whole in the viewer."""

import json

import numpy as np
import pytest
from support import FORMAT_1, assert_is_stored_map, stored_table

from napari_ttt.analysis.slide_results import SlideResults, write_results
from napari_ttt.viewer.restoring import open_results
from napari_ttt.viewer.workspace import Workspace


@pytest.fixture
def reopen(qtbot):
    workspace = Workspace()

    def wait():
        qtbot.waitUntil(lambda: not workspace.jobs.running, timeout=120_000)
        assert not workspace.state.is_error, workspace.state.message

    def reopen(folder):
        workspace.choose_model(str(FORMAT_1 / "trained"))
        wait()
        workspace.open(FORMAT_1 / "slides/tiled.tiff")
        wait()
        open_results(workspace, folder)
        wait()
        assert "left out" not in workspace.state.message
        return workspace.state.analysis

    yield reopen
    workspace.cancel()


def assert_has_the_slides_maps(analysis, folder):
    assert_is_stored_map(analysis.class_map.as_prediction(analysis.model.classes), folder)
    boxes, values = stored_table(folder / "shift-map.csv")
    assert np.array_equal(analysis.shift_map.patches.boxes, boxes)
    np.testing.assert_allclose(analysis.shift_map.by_patch, values[:, 0], rtol=1e-6)


def test_a_viewers_folder_has_its_maps_regions_adaptations_sweeps_and_marks(reopen):
    folder = FORMAT_1 / "viewer-results/tiled"
    analysis = reopen(folder)
    assert_has_the_slides_maps(analysis, folder)
    assert analysis.marks == {(4, 4): 1, (5, 5): 0, (6, 5): 1}
    methods = [[attempt.report.method for attempt in result.attempts] for result in analysis.regions]
    assert methods == [["reinhard", "adabn"], ["adabn"]]
    for number, result in enumerate(analysis.regions, 1):
        place = folder / f"region-{number}"
        assert_is_stored_map(result.before, place)
        for order, attempt in enumerate(result.attempts, 1):
            assert_is_stored_map(attempt.after, place / f"adapted-{order}")
        _, values = stored_table(place / "context.csv")
        sweep = result.sweeping.sweep
        np.testing.assert_allclose(np.sort(sweep.probabilities[sweep.is_done, 1]), np.sort(values[:, 2]), atol=1e-6)


def test_a_commands_folder_has_its_maps_and_its_sweep(reopen):
    folder = FORMAT_1 / "command-results/tiled"
    analysis = reopen(folder)
    assert_has_the_slides_maps(analysis, folder)
    assert len(analysis.likelihood_map.by_patch) == 238
    assert [len(result.before.patches) for result in analysis.regions] == [238, 12]
    assert analysis.regions[1].sweeping.sweep.is_complete


def test_an_adapted_map_alone_gets_an_unadapted_one_of_the_same_patches(reopen):
    folder = FORMAT_1 / "adapted-results/tiled"
    (result,) = reopen(folder).regions
    assert_is_stored_map(result.after, folder)
    assert np.array_equal(result.before.boxes, result.after.boxes)


def test_a_stored_map_that_took_ink_for_tissue_says_so_also_once_exported_again(reopen, tmp_path):
    analysis = reopen(FORMAT_1 / "command-results/tiled")
    assert "took any ink for tissue" in " ".join(analysis.notes)
    whole = analysis.class_map.as_prediction(analysis.model.classes)
    write_results(tmp_path, SlideResults(analysis.slide, analysis.model, analysis.options, whole=whole))
    assert json.loads((tmp_path / "run.json").read_text())["inked_patches"] is None
