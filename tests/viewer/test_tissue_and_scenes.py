"""Seeing and correcting what counts as tissue, a file's other scenes, and a slide that is too coarse."""

import numpy as np
import pytest
import tifffile
from driver import assert_shows, pick
from marked_slides import CELL_PX, INKS, cells_of, marked_slide, tissue_light, upright_stroke
from support import write_slide

import napari_ttt as ttt
from napari_ttt.cli import main
from napari_ttt.viewer.analyses import Analyses
from napari_ttt.viewer.restoring import open_results
from napari_ttt.viewer.tissue_actions import correct_tissue, undo_correction

KEPT, INK, UNDER_INK, LEFT_OUT = (0, 158, 115), (86, 180, 233), (240, 228, 66), (0, 0, 0)


@pytest.fixture
def inked(window, nest, tmp_path):
    path = marked_slide(tmp_path / "inked.tiff", tissue_light(nest), over=upright_stroke(INKS["green"], 14, 20))
    window.workspace.choose_model("lymph-node")
    window.viewer.open(path, plugin="napari-ttt")
    window.wait()
    window.choose(window.dock.slide.map_kind, "Tissue kept and left out")
    window.wait()
    return window


def mapped_cells(window):
    return cells_of(window.state.analysis.class_map.patches.boxes)


def draw_around(window, button, left, top, right, bottom):
    """In cells."""
    window.press(button)
    corners = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top + 1)]
    window.drag(*(CELL_PX * np.array(corners)))
    window.wait()


def test_the_map_of_tissue_shows_what_was_kept_and_why_the_rest_was_not(inked):
    count = inked.state.analysis.class_map.patches.inked_count
    assert f"{count} patches of tissue are left out" in inked.viewer.canvas.overlays.text.text
    legend = inked.dock.slide.legend
    assert [legend.item(row, 1).text() for row in (0, 2)] == [str(mapped_cells(inked).sum()), str(count)]
    places = CELL_PX * (np.array([(8, 20), (17, 42), (17, 20)]) + 0.5)
    np.testing.assert_array_equal(inked.colours_at(places), [KEPT, INK, UNDER_INK])


def test_drawn_corrections_remap_the_slide_and_can_be_undone(inked):
    row, first, found = inked.dock.slide.tissue_row, inked.state.analysis, mapped_cells(inked)
    zoom = inked.viewer.scene.camera.zoom = 1.1 * inked.viewer.scene.camera.zoom
    draw_around(inked, row.keep, 10, 20, 30, 25)
    draw_around(inked, row.leave_out, 3, 28, 9, 36)
    found[20:25, 10:30] = True
    found[28:36, 3:9] = False
    assert np.array_equal(mapped_cells(inked), found)
    assert inked.viewer.scene.camera.zoom == zoom
    np.testing.assert_array_equal(inked.colours_at(CELL_PX * np.array([(17.5, 22.5), (6.5, 30.5)])), [KEPT, LEFT_OUT])
    for _ in range(2):
        inked.press(row.undo)
        inked.wait()
    assert inked.state.analysis is first and not row.undo.isEnabled()


def test_corrections_are_exported_and_come_back(inked, tmp_path, answer, capsys):
    row = inked.dock.slide.tissue_row
    draw_around(inked, row.keep, 10, 20, 30, 25)
    corrected = mapped_cells(inked)
    answer(tmp_path / "out")
    pick(inked, inked.dock.slide.exporter.menu(), "All results")
    inked.press(row.undo)
    inked.workspace.analyses = Analyses()  # so that the corrections can come only from the files
    open_results(inked.workspace, tmp_path / "out/inked")
    inked.wait()
    assert np.array_equal(mapped_cells(inked), corrected) and len(inked.state.slide.tissue_edits) == 1
    assert main(["predict", str(inked.state.slide.path), "--model", "lymph-node", "--out", str(tmp_path / "out")]) == 1
    assert "another choice of tissue" in capsys.readouterr().err


def test_every_scene_can_be_opened_and_has_its_own_export(quick, nest, lymph_node, tmp_path, answer):
    path = tmp_path / "two.ome.tif"
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for pixels in (nest.read(0, 0, 500, 450), nest.read(200, 700, 760, 700)):
            tiff.write(pixels, tile=(256, 256), metadata={"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5})
    quick.viewer.open(path, plugin="napari-ttt")
    quick.wait()
    assert "scene 2 of 2" in quick.message
    answer(tmp_path / "out")
    for scene in (1, 2):
        quick.choose(quick.dock.slide.slide_row.slides, f"two.ome.tif (scene {scene})")
        quick.wait()
        assert_shows(quick, ttt.predict(ttt.open_slide(path, scene=scene), lymph_node))
        pick(quick, quick.dock.slide.exporter.menu(), "All results")
    assert sorted(each.name for each in (tmp_path / "out").iterdir()) == ["two.ome-scene-1", "two.ome-scene-2"]


def test_a_coarse_slide_is_mapped_only_when_the_user_insists(quick, nest, lymph_node, tmp_path):
    insist = quick.dock.slide.insist
    assert not insist.isVisible()
    path = write_slide(tmp_path / "coarse.tiff", nest.read(300, 300, 300, 300), mpp=2.5)
    quick.viewer.open(path, plugin="napari-ttt")
    quick.wait()
    assert "over twice as coarse" in quick.message and quick.state.analysis.class_map is None
    quick.press(insist)
    quick.wait()
    assert not insist.isVisible() and "coarse" not in quick.message
    assert_shows(quick, ttt.predict(ttt.open_slide(path, allow_coarse=True), lymph_node))


def test_marks_outlast_corrections_made_under_another_stride(quick):
    workspace, marks = quick.workspace, {(3, 4): 1, (4, 4): 0}
    quick.state.analysis.marks.update(marks)
    workspace.set_grid(64, True)
    correct_tissue(workspace, ttt.Region.box(0, 0, 200, 200), is_tissue=False)
    assert quick.state.analysis.marks == {}
    workspace.set_grid(32, True)
    assert quick.state.analysis.marks == marks
    del quick.state.analysis.marks[3, 4]
    undo_correction(workspace)
    assert quick.state.analysis.marks == {(4, 4): 0}


def test_a_folder_opens_although_an_earlier_copy_of_the_slide_left_a_map_there(quick, nest, tmp_path):
    path = tmp_path / "copied.tiff"
    given = [str(path), "--model", "lymph-node", "--out", str(tmp_path / "out"), "--overwrite"]
    write_slide(path, nest.read(0, 0, 400, 400))
    assert main(["shift", *given, "--map"]) == 0
    write_slide(path, nest.read(500, 500, 400, 400))
    assert main(["shift", *given]) == main(["predict", *given]) == 0
    quick.workspace.open(path)
    open_results(quick.workspace, tmp_path / "out")
    quick.wait()
    assert "Opened 2 results from out. 1 are left out" in quick.message
    assert quick.state.analysis.shift_map is None
