"""Seeing and correcting what counts as tissue."""

import numpy as np
import pytest
from desk import SMALL_MODEL
from marked_slides import CELL_PX, INKS, cells_of, marked_slide, tissue_light, upright_stroke

import napari_ttt as ttt
from napari_ttt.cli import main

KEPT, INK, UNDER_INK, LEFT_OUT = (0, 158, 115), (86, 180, 233), (240, 228, 66), (0, 0, 0)


@pytest.fixture(scope="module")
def inked(nest, tmp_path_factory):
    path = tmp_path_factory.mktemp("slides") / "inked.tiff"
    return marked_slide(path, tissue_light(nest), over=upright_stroke(INKS["green"], 14, 20))


def mapped_cells(state):
    return cells_of(state.analysis.class_map.patches.boxes)


def draw_around(window, button, left, top, right, bottom):
    """In cells."""
    window.press(button)
    corners = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top + 1)]
    window.drag(*(CELL_PX * np.array(corners)))
    window.wait()


@pytest.mark.slow
def test_the_map_of_tissue_shows_what_was_left_out_and_drawn_corrections_remap_it(window, inked):
    window.workspace.models.choose("lymph-node")
    window.viewer.open(inked, plugin="napari-ttt")
    window.wait()
    window.choose(window.dock.slide.map_kind, "Tissue kept and left out")
    window.wait()
    first = window.state.analysis.class_map
    found = mapped_cells(window.state)
    assert f"{first.inked_count} patches of tissue are left out" in window.caption
    legend = window.dock.slide.legend
    assert [legend.item(row, 1).text() for row in (0, 2)] == [str(found.sum()), str(first.inked_count)]
    places = CELL_PX * (np.array([(8, 20), (17, 42), (17, 20)]) + 0.5)
    np.testing.assert_array_equal(window.colours_at(places), [KEPT, INK, UNDER_INK])

    row = window.dock.slide.tissue_row
    camera = window.viewer.scene.camera
    camera.zoom *= 1.1
    zoom = camera.zoom
    draw_around(window, row.keep, 10, 20, 30, 25)
    draw_around(window, row.leave_out, 3, 28, 9, 36)
    found[20:25, 10:30] = True
    found[28:36, 3:9] = False
    assert np.array_equal(mapped_cells(window.state), found)
    assert camera.zoom == zoom
    places = CELL_PX * np.array([(17.5, 22.5), (6.5, 30.5)])
    np.testing.assert_array_equal(window.colours_at(places), [KEPT, LEFT_OUT])
    for _ in range(2):
        window.press(row.undo)
        window.wait()
    assert window.state.analysis.class_map is first and not row.undo.isEnabled()


def test_corrections_are_exported_and_come_back(desk, stranger, inked, tmp_path, capsys):
    uncorrected = mapped_cells(desk.begin(inked, SMALL_MODEL))
    desk.slides.correct_tissue(ttt.Region.box(*CELL_PX * np.array([10, 20, 20, 5])), is_tissue=True)
    corrected = mapped_cells(desk.settle())
    assert corrected.sum() > uncorrected.sum()
    desk.files.export_folder(tmp_path / "out")
    desk.settle()

    other = stranger()
    assert other.begin(inked, SMALL_MODEL).slide.tissue_edits == ()
    other.files.open_results(tmp_path / "out/inked")
    state = other.settle()
    assert np.array_equal(mapped_cells(state), corrected) and len(state.slide.tissue_edits) == 1
    assert main(["predict", str(inked), "--model", SMALL_MODEL, "--out", str(tmp_path / "out")]) == 1
    assert "another choice of tissue" in capsys.readouterr().err


def test_marks_outlast_corrections_made_under_another_stride(desk, small):
    desk.begin(small, SMALL_MODEL)
    desk.regions.set_click_size(4)
    desk.regions.choose_method("adabn")
    desk.click(380, 350)
    desk.regions.mark(0, "ovary")
    desk.regions.mark(1, "prostate")
    marks = desk.state.analysis.marks
    desk.slides.set_grid(64, True)
    desk.slides.correct_tissue(ttt.Region.box(0, 0, 200, 200), is_tissue=False)
    assert desk.state.analysis.marks == marks
    desk.slides.set_grid(32, True)
    result = desk.settle().result
    assert list(result.review_of(result.trials.shown).outcomes) == [0, 1]
    desk.regions.mark(0, None)
    desk.slides.undo_correction()
    assert desk.state.analysis.marks == marks[1:] != []
