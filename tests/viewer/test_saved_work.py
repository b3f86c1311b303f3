"""A person's work comes back after a close or a kill, and a failure to save it is never silent."""

import json
import os
import shutil
import signal
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from driver import pick
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QApplication
from support import FORMAT_1, feature

import napari_ttt as ttt

MODEL = FORMAT_1 / "trained"
BOX = ttt.Region.box(100, 100, 190, 190)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "slides").mkdir()
    return Path(shutil.copy(FORMAT_1 / "slides/tiled.tiff", tmp_path / "slides/case.tiff"))


@pytest.fixture
def folder():
    return Path(os.environ["XDG_DATA_HOME"], "napari-ttt", "work")


def examine(desk, path, region=BOX):
    desk.begin(path, MODEL)
    desk.regions.set_border(62, "black")
    desk.regions.choose_method("adabn")
    desk.regions.select(region)
    return desk.settle()


def review_of(state):
    return state.result.review_of(state.result.trials.shown)


def test_everything_comes_back_for_a_renamed_copy(new_desk, path, tmp_path):
    first = new_desk()
    examine(first, path)
    first.slides.correct_tissue(ttt.Region.box(0, 400, 200, 80), is_tissue=False)
    first.settle()
    first.regions.mark(0, "ovary")
    first.regions.mark(1, "prostate")
    (tmp_path / "drawn.geojson").write_text(json.dumps([feature("gland", 100, 100, 110)]))
    first.files.import_annotations(tmp_path / "drawn.geojson")
    first.settle()
    first.files.match_classes({"gland": "prostate"})
    other = shutil.copy(FORMAT_1 / "slides/planar.ome.tif", tmp_path)
    first.maps.choose_reference(other)
    left = first.settle()
    first.close()
    for gone in (other, tmp_path / "drawn.geojson"):
        Path(gone).unlink()

    second = new_desk()
    state = second.begin(path.rename(tmp_path / "renamed.tiff"), MODEL)
    told = "2 marks, 1 region, 1 tissue correction, the annotations drawn.geojson, the reference planar.ome.tif"
    assert state.message == f"Brought back {told}. See the Region list."
    assert state.analysis.marks == left.analysis.marks
    assert state.analysis.class_map.boxes.tolist() == left.analysis.class_map.boxes.tolist()
    second.regions.set_border(62, "black")
    second.regions.recall_next()
    state = second.settle()
    assert state.result.report.method == "adabn"
    assert review_of(state).summary == review_of(left).summary != ""
    assert state.result.truth.tolist() == left.result.truth.tolist()
    assert (state.result.shift.reference_name, state.result.shift.ratio) == ("planar.ome.tif", left.result.shift.ratio)


def test_what_was_removed_stays_removed(new_desk, path):
    first = new_desk()
    examine(first, path)
    first.regions.mark(0, "ovary")
    first.regions.mark(1, "ovary")
    first.regions.mark(0, None)
    kept = first.state.analysis.marks
    first.regions.remove()
    first.regions.select(ttt.Region.box(600, 0, 100, 100))
    assert "no tissue" in first.wait().message
    analysis = new_desk().begin(path, MODEL).analysis
    assert (analysis.marks, analysis.regions) == (kept, [])
    assert len(kept) == 1


def test_a_typed_scale_comes_back_only_for_a_slide_that_records_none(new_desk, path):
    picture = FORMAT_1 / "slides/picture.png"
    first = new_desk()
    first.begin(path, MODEL)
    first.slides.set_scale(1.2)
    first.slides.open(picture)
    first.slides.set_scale(0.9)
    second = new_desk()
    assert second.begin(picture, MODEL).slide.mpp == 0.9
    assert second.state.message == "Brought back 0.9 µm/px."
    second.slides.open(path)
    assert second.state.slide.mpp == pytest.approx(0.97)


KILLED = """
import os, signal, sys
from qtpy.QtCore import QCoreApplication
import napari_ttt as ttt
from napari_ttt.viewer.workspace import Workspace

application = QCoreApplication([])
workspace = Workspace()

def wait():
    while workspace.jobs.running:
        application.processEvents()
        workspace.jobs.running and workspace.jobs.foremost.finished.wait(0.02)

workspace.models.choose(sys.argv[2])
workspace.slides.open(sys.argv[1])
wait()
workspace.regions.choose_method("adabn")
workspace.regions.select(ttt.Region.box(100, 100, 190, 190))
wait()
workspace.regions.mark(0, "prostate")
print(*workspace.state.analysis.marks[0][:2], flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.slow
def test_a_mark_made_just_before_a_kill_comes_back(desk, path):
    killed = subprocess.run([sys.executable, "-c", KILLED, path, MODEL], capture_output=True, text=True, check=False)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    analysis = desk.begin(path, MODEL).analysis
    assert analysis.marks == [(*map(float, killed.stdout.split()), "prostate")]
    assert [each.region for each in analysis.regions] == [BOX]


def test_two_windows_lose_none_of_each_others_work(new_desk, path):
    first, second = new_desk(), new_desk()
    second.begin(path, MODEL)
    examine(first, path)
    examine(second, path, ttt.Region.box(100, 260, 190, 190))
    first.regions.mark(0, "ovary")
    second.regions.mark(0, "prostate")
    first.regions.mark(1, "ovary")
    second.regions.mark(1, "prostate")
    second.regions.mark(0, None)
    expected = {*first.state.analysis.marks, *second.state.analysis.marks}
    first.close()
    second.close()
    analysis = new_desk().begin(path, MODEL).analysis
    assert set(analysis.marks) == expected
    assert (len(expected), len(analysis.regions)) == (3, 2)


def test_only_the_user_can_read_it_whatever_the_umask(desk, path, folder):
    umask = os.umask(0)
    try:
        folder.mkdir(parents=True)
        examine(desk, path)
    finally:
        os.umask(umask)
    modes = {each.name: stat.S_IMODE(each.stat().st_mode) for each in (folder, *folder.iterdir())}
    assert modes == {"work": 0o700, "recent.sqlite": 0o600, f"{desk.state.slide.fingerprint}.sqlite": 0o600}


def test_a_failure_to_save_stays_on_show_and_is_made_up_for(new_desk, path, folder):
    folder.parent.mkdir()
    folder.write_text("in the way")
    first = new_desk()
    examine(first, path)
    first.regions.mark(0, "ovary")
    first.regions.adapt()
    assert first.settle().saving_problem.startswith("Your work on case.tiff is not saved.")
    assert first.save_again()
    folder.unlink()
    assert first.save_again() == first.state.saving_problem == ""
    analysis = new_desk().begin(path, MODEL).analysis
    assert (len(analysis.marks), len(analysis.regions)) == (1, 1)


def answer_box(text):
    """Returns a list that gets what the next message box says."""
    said = []

    def press():
        box = QApplication.activeModalWidget()
        said.append(box.text())
        next(button for button in box.buttons() if button.text() == text).click()

    QTimer.singleShot(50, press)
    return said


def test_the_window_asks_before_it_closes_on_unsaved_work(window, path, folder):
    folder.parent.mkdir()
    folder.write_text("in the way")
    window.workspace.models.choose(str(MODEL))
    window.viewer.open(path, plugin="napari-ttt")
    window.wait()
    window.workspace.regions.select(ttt.Region.box(100, 100, 40, 40))
    window.wait()
    assert window.dock.slide.status.unsaved.isVisible()
    main_window = window.dock.window()
    said = answer_box("Keep the window open")
    main_window.close()
    assert main_window.isVisible()
    assert "case.tiff is not saved" in said[0]

    folder.unlink()
    window.workspace.save_again()
    assert not window.dock.slide.status.unsaved.isVisible()
    window.dock.slide.slide_row.opener.menu().aboutToShow.emit()
    answer_box("Keep it")
    pick(window, window.dock.slide.slide_row.forgetting, "This slide")
    assert len(window.workspace.state.analysis.regions) == 1
    answer_box("Forget it")
    pick(window, window.dock.slide.slide_row.forgetting, "This slide")
    assert len(window.viewer.layers) == 0

    window.viewer.open(path, plugin="napari-ttt")
    window.wait()
    shutil.rmtree(folder)
    folder.write_text("in the way")
    window.workspace.regions.select(ttt.Region.box(100, 100, 40, 40))
    window.viewer.layers.clear()
    said = answer_box("Close and lose it")
    main_window.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose, False)  # the fixture closes it once more
    main_window.close()
    assert "is not saved" in said[0]
    assert not main_window.isVisible()


def test_a_damaged_file_is_kept_and_named_and_saving_goes_on(new_desk, path, folder):
    saved = folder / f"{ttt.open_slide(path).fingerprint}.sqlite"
    folder.mkdir(parents=True)
    saved.write_bytes(b"garbled" * 100)
    first = new_desk()
    first.models.choose(str(MODEL))
    first.slides.open(path)
    state = first.wait()
    assert state.is_error
    assert "earlier work on case.tiff cannot be read" in state.message
    assert saved.with_suffix(".sqlite.damaged").read_bytes() == b"garbled" * 100
    examine(first, path)
    assert len(new_desk().begin(path, MODEL).analysis.regions) == 1


def test_one_damaged_entry_costs_only_itself_and_a_newer_file_is_left_alone(new_desk, path, folder):
    first = new_desk()
    examine(first, path)
    first.regions.mark(0, "ovary")
    saved = folder / f"{first.state.slide.fingerprint}.sqlite"
    with closing(sqlite3.connect(saved)) as database, database:
        database.execute("UPDATE work SET value = '{' WHERE field = 'regions'")
    state = new_desk().begin(path, MODEL)
    assert state.message == "Brought back 1 mark. 1 saved entries are damaged, and are left out."
    with closing(sqlite3.connect(saved)) as database:
        database.execute("PRAGMA user_version = 2")
    content = saved.read_bytes()
    first.regions.mark(1, "ovary")
    assert "newer release" in first.state.saving_problem
    assert saved.read_bytes() == content


def test_recent_slides_reopen_and_a_forgotten_one_leaves_no_trace(new_desk, path, folder):
    first = new_desk()
    examine(first, path)
    first.regions.mark(0, "ovary")
    first.slides.open(FORMAT_1 / "slides/planar.ome.tif")
    second = new_desk()
    other, case = second.slides.recent()
    assert (other.name, case.name) == ("planar.ome.tif", "case.tiff")
    second.slides.open_recent(case)
    assert len(second.settle().analysis.marks) == 1
    second.slides.forget(case.fingerprint)
    assert (second.state.slide, second.state.slides, second.slides.recent()) == (None, (), [other])
    traces = [b"case.tiff", case.fingerprint.encode()]
    assert not any(trace in each.name.encode() + each.read_bytes() for each in folder.iterdir() for trace in traces)
    second.slides.open(path)
    assert second.settle().analysis.work.summary == ""
    path.unlink()
    second.slides.open_recent(case)
    assert second.state.is_error
    assert "case.tiff" in second.state.message


def test_a_second_window_undoes_nothing_of_the_first_on_the_same_region(new_desk, path, tmp_path):
    first, second = new_desk(), new_desk()
    second.begin(path, MODEL)
    examine(first, path)
    first.regions.mark(0, "ovary")
    gain = review_of(first.state).summary
    (tmp_path / "first.geojson").write_text(json.dumps([feature("gland", 100, 100, 110)]))
    first.files.import_annotations(tmp_path / "first.geojson")
    first.settle()
    first.files.match_classes({"*": "prostate"})

    second.regions.choose_method("reinhard")
    second.regions.select(BOX)
    second.regions.click(150, 400)  # in the place of the last, which is not classified yet
    second.regions.select(BOX)
    second.regions.set_border(62, "black")
    second.files.import_annotations(shutil.copy(tmp_path / "first.geojson", tmp_path / "second.geojson"))
    second.settle()
    second.regions.select(ttt.Region.box(100, 300, 40, 40))
    second.regions.recall(BOX)
    second.regions.remove()

    later = new_desk()
    later.begin(path, MODEL)
    later.regions.set_border(62, "black")
    later.regions.recall(BOX)
    later.settle()
    later.regions.show_recipe(later.state.result.trials.recipes[0])
    state = later.settle()
    assert review_of(state).summary == gain
    assert (state.analysis.annotations.file_name, set(state.result.truth)) == ("second.geojson", {-1})


def test_a_window_saves_all_its_work_again_after_another_forgot_the_slide(new_desk, path):
    first, second = new_desk(), new_desk()
    examine(first, path)
    first.regions.mark(0, "ovary")
    second.begin(path, MODEL)
    second.files.import_annotations(FORMAT_1 / "command-results/tiled/predictions.geojson")
    second.slides.forget(second.state.slide.fingerprint)
    second.settle()
    first.regions.mark(1, "ovary")
    assert new_desk().begin(path, MODEL).message == "Brought back 2 marks, 1 region. See the Region list."


def test_work_that_could_not_be_read_comes_back_at_the_next_try(new_desk, path, folder, monkeypatch):
    first = new_desk()
    examine(first, path)
    first.regions.mark(0, "ovary")
    monkeypatch.setattr("napari_ttt.viewer.workspace.saved_work._LOCK_WAIT_S", 0)
    second = new_desk()
    second.models.choose(str(MODEL))
    with closing(sqlite3.connect(folder / f"{first.state.slide.fingerprint}.sqlite")) as database:
        database.execute("BEGIN EXCLUSIVE")
        second.slides.open(path)
        assert "cannot be read" in second.wait().message
    second.regions.select(ttt.Region.box(100, 300, 40, 40))
    second.settle()
    second.slides.open(path)
    for state in (second.settle(), new_desk().begin(path, MODEL)):
        assert state.analysis.work.summary == "1 mark, 2 regions"
