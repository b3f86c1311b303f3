"""Work outlives a change of model or grid, an export and a reopening, and nothing stale or unused stays behind."""

import gc
import json
import shutil
import threading
import weakref
from dataclasses import replace

import numpy as np
import pytest
from support import FORMAT_1, feature, tiny_model, write_tinter

import napari_ttt as ttt
from napari_ttt.analysis import close_ups, saving, scores
from napari_ttt.cli import main
from napari_ttt.inference.engine import Engine
from napari_ttt.viewer.docks.legend import key_for
from napari_ttt.viewer.scene import readout, scene_for
from napari_ttt.viewer.state import Topic
from napari_ttt.viewer.workspace import switching

MODEL = FORMAT_1 / "trained"
SLIDE = FORMAT_1 / "slides/tiled.tiff"
OTHER_SLIDE = FORMAT_1 / "slides/planar.ome.tif"
BOX = ttt.Region.box(100, 100, 190, 190)


@pytest.fixture(scope="module")
def model():
    return ttt.load_model(MODEL)


@pytest.fixture
def other_model(tmp_path):
    """It shares one class with the first, and has another grid."""
    ttt.save_model(
        tiny_model(class_names=("stroma", "OVARY"), patch_size_pixels=40, spacing_um_px=1), tmp_path / "other"
    )
    return str(tmp_path / "other")


@pytest.fixture
def marked(desk):
    desk.begin(SLIDE, MODEL)
    desk.regions.set_border(62, "black")
    desk.regions.choose_method("adabn")
    desk.regions.select(BOX)
    desk.settle()
    desk.regions.mark(0, "ovary")
    desk.regions.mark(1, "prostate")
    return desk


@pytest.fixture
def elsewhere(new_desk, monkeypatch, tmp_path):
    """A colleague's viewer, with none of this user's saved work."""

    def begin():
        monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "colleague"))
        colleague = new_desk()
        assert colleague.begin(SLIDE, MODEL).analysis.work.summary == ""
        return colleague

    return begin


def gain_of(state):
    return state.result.review_of(state.result.trials.shown).summary


def exported(desk, parent):
    desk.files.export_folder(parent)
    assert desk.wait().message == f"Saved to {parent / 'tiled'}"
    return parent / "tiled"


def test_marks_are_the_centres_of_their_patches_and_give_the_gain(marked):
    result = marked.state.result
    changed = np.flatnonzero(result.before.labels != result.after.labels)
    centres = (result.before.boxes[:, :2] + 32).tolist()
    marks = marked.state.analysis.marks
    indices = [centres.index([x, y]) for x, y, _ in marks]
    assert set(indices) <= set(changed)
    truth = np.array([0, 1])
    gained = np.mean(result.after.labels[indices] == truth) - np.mean(result.before.labels[indices] == truth)
    assert result.review_of(result.trials.shown).gain.gain == pytest.approx(gained * len(changed) / len(centres))


def test_work_outlives_a_change_of_stride_and_model_and_is_all_exported(marked, other_model, tmp_path):
    first = marked.state
    marked.regions.select(ttt.Region.box(100, 300, 100, 100))
    marked.settle()
    marked.slides.set_grid(48, True)
    assert marked.settle().analysis.marks == first.analysis.marks
    marked.models.choose(other_model)
    state = marked.wait()
    assert (state.analysis.marks, len(state.analysis.regions)) == (first.analysis.marks, 2)
    assert state.result.report.method == "adabn"

    loaded = ttt.load_results(exported(marked, tmp_path), state.slide)
    assert loaded.marks == first.analysis.marks
    for region in loaded.regions:
        expected = ttt.predict(state.slide, state.model, region.region)
        assert np.array_equal(region.before.probabilities, expected.probabilities)
    assert [(each.basis.model.name, each.basis.stride) for each in loaded.others] == [("trained", 48), ("trained", 32)]
    assert np.array_equal(loaded.others[1].regions[0].after.probabilities, first.result.after.probabilities)

    marked.models.choose(str(MODEL))
    marked.settle()
    marked.slides.set_grid(32, True)
    marked.regions.recall(BOX)
    assert gain_of(marked.settle()) == gain_of(first) != ""


def test_reopened_results_have_the_gain_the_annotations_and_the_verdict_against_another_slide(
    marked, elsewhere, tmp_path
):
    (tmp_path / "drawn.geojson").write_text(json.dumps([feature("ovary", 100, 100, 110)]))
    marked.files.import_annotations(tmp_path / "drawn.geojson")
    marked.maps.choose_reference(OTHER_SLIDE)
    marked.models.compare_with("adapted")
    left = marked.settle()
    folder = exported(marked, tmp_path)

    colleague = elsewhere()
    colleague.files.open_results(folder)
    state = colleague.settle()
    assert state.analysis == left.analysis
    assert "The reference is now theirs, planar.ome.tif." in state.message
    assert gain_of(state) == gain_of(left) != ""
    assert state.result.truth.tolist() == left.result.truth.tolist()
    assert [sweep.name for sweep in state.sweeps] == ["trained", "adabn"]
    colleague.files.export_report(tmp_path / "report.html")
    colleague.settle()
    assert gain_of(left) in (tmp_path / "report.html").read_text()
    new = ttt.Region.box(100, 300, 150, 150)
    colleague.regions.select(new)
    expected = ttt.measure_shift(state.slide, state.model, new, reference=OTHER_SLIDE)
    assert colleague.settle().result.shift.ratio == expected.ratio
    colleague.slides.set_grid(48, True)
    assert any("do not hold the reference planar.ome.tif" in each for each in colleague.wait().failures.values())
    assert colleague.state.result.shift is None


def test_opening_a_folder_just_exported_changes_nothing(marked, tmp_path):
    left = marked.state.analysis
    marked.files.open_results(exported(marked, tmp_path))
    assert marked.settle().analysis == left


def test_opening_results_keeps_the_finished_map_and_the_reference(desk, model, tmp_path, monkeypatch):
    place = ["--region", "100", "100", "190", "190"]
    assert main(["predict", str(SLIDE), "--model", str(MODEL), "--out", str(tmp_path), *place]) == 0
    desk.begin(SLIDE, MODEL)
    desk.maps.choose_reference(OTHER_SLIDE)
    whole = desk.settle().analysis.class_map
    desk.files.open_results(tmp_path)
    state = desk.settle()
    assert state.analysis.class_map is whole
    assert "The reference stays planar.ome.tif." in state.message
    assert state.result.shift.ratio == ttt.measure_shift(state.slide, model, BOX, reference=OTHER_SLIDE).ratio


def translate(desk, folder):
    desk.regions.choose_method("cyclegan")
    desk.wait()
    desk.regions.set_method_settings({"translator": folder})
    desk.regions.adapt()
    return desk.wait()


def test_a_reopened_translation_can_be_applied_and_saved(marked, model, elsewhere, tmp_path):
    tinter = write_tinter(tmp_path / "tinter", model)
    (tinter / "samples.png").write_text("real tissue")
    state = translate(marked, tinter)
    expected = ttt.adapt(state.slide, model, method="cyclegan", translator=tinter)
    folder = exported(marked, tmp_path)
    assert not list(folder.rglob("samples.png"))
    shutil.rmtree(tinter)
    colleague = elsewhere()
    colleague.files.open_results(folder)
    colleague.settle()
    colleague.files.save_adapted_model(tmp_path / "saved")
    colleague.settle()
    assert ttt.load_model(tmp_path / "saved").fingerprint == expected.fingerprint
    colleague.regions.apply_to_slide()
    after = colleague.settle().result.after
    assert np.array_equal(after.probabilities, ttt.predict(state.slide, expected).probabilities)


def test_a_translator_is_known_by_its_content(marked, model, tmp_path):
    tinter = write_tinter(tmp_path / "tinter", model)
    first = translate(marked, tinter).result
    shutil.rmtree(tinter)
    write_tinter(tinter, model, tint=0.5)
    marked.regions.adapt()
    state = marked.wait()
    expected = ttt.predict(state.slide, ttt.adapt(state.slide, model, method="cyclegan", translator=tinter), BOX)
    assert np.array_equal(state.result.after.probabilities, expected.probabilities)
    assert not np.allclose(first.after.probabilities, expected.probabilities, atol=0.01)
    marked.slides.open(OTHER_SLIDE, SLIDE)
    marked.slides.set_grid(32, True)
    marked.regions.show_recipe(first.trials.shown)
    marked.files.save_adapted_model(tmp_path / "saved")
    assert "translator tinter" in marked.wait().message
    assert not (tmp_path / "saved").exists()


def test_a_filmstrip_that_comes_late_does_not_replace_the_clicked_patchs(marked, monkeypatch):
    film = close_ups.FilmPatch.run
    started, may_end = threading.Event(), threading.Event()

    def slow_for_the_first_patch(step, run):
        filmstrip = film(step, run)
        if step.index == 0:
            started.set()
            may_end.wait(60)
        return filmstrip

    monkeypatch.setattr(close_ups.FilmPatch, "run", slow_for_the_first_patch)
    marked.maps.show(topic=Topic.CONTEXT)
    marked.regions.visit(0)
    late = marked.jobs.foremost
    assert started.wait(60)
    marked.regions.visit(5)
    marked.settle()
    may_end.set()
    assert late.finished.wait(60)
    marked.qtbot.wait(120)
    result = marked.settle().result
    assert result.focus == 5
    np.testing.assert_allclose(result.filmstrip.sweep.probabilities[:, 0], result.sweep.probabilities[:, 5], atol=0.01)
    assert not marked.is_unfinished


def test_choosing_a_second_model_lets_the_first_finish_loading(marked, other_model):
    marked.models.choose(other_model)
    marked.models.compare_with_model(str(MODEL))
    state = marked.wait()
    assert not state.is_error, state.message
    assert (state.model.name, [sweep.name for sweep in state.sweeps]) == ("other", ["other", "trained"])


@pytest.mark.parametrize("fails", [False, True])
def test_cancel_during_an_export_tells_how_it_really_ended(marked, monkeypatch, tmp_path, fails):
    write_marks = saving.write_marks
    started, may_end = threading.Event(), threading.Event()

    def slowly(*arguments):
        started.set()
        may_end.wait(60)
        if fails:
            raise OSError(28, "No space left on device")
        write_marks(*arguments)

    monkeypatch.setattr(saving, "write_marks", slowly)
    marked.files.export_folder(tmp_path / "out")
    assert started.wait(60)
    marked.cancel()
    assert "Cancelled" not in marked.state.message
    may_end.set()
    state = marked.wait()
    assert state.is_error == fails
    assert ("No space left" if fails else "Saved to") in state.message
    assert (tmp_path / "out/tiled").exists() != fails


def test_an_export_that_is_cancelled_in_time_writes_nothing(marked, monkeypatch, tmp_path):
    marked.regions.recall(None)
    marked.slides.set_grid(48, True)
    marked.settle()
    stream = Engine.stream
    started, may_end = threading.Event(), threading.Event()

    def slowly(*arguments):
        started.set()
        may_end.wait(60)
        return stream(*arguments)

    monkeypatch.setattr(Engine, "stream", slowly)
    marked.files.export_folder(tmp_path / "out")
    job = marked.jobs.foremost
    assert started.wait(60)
    marked.cancel()
    may_end.set()
    assert job.finished.wait(60)
    assert marked.wait().message.startswith("Cancelled.")
    assert not (tmp_path / "out").exists()


def test_models_that_are_no_longer_shown_are_released(marked, other_model):
    state = marked.state
    adapted = state.analysis.get(state.analysis.adapted_model_step(state.result.trials.shown))
    watched = [weakref.ref(each) for model in (state.model, adapted) for each in (model, *model.network.parameters())]
    watched.append(weakref.ref(state.analysis))
    del state, adapted
    marked.models.choose(other_model)
    marked.wait()
    gc.collect()
    assert [each() for each in watched if each() is not None] == []


def test_hidden_results_are_kept_only_within_their_budget(marked, monkeypatch):
    first = marked.state.analysis
    marked.slides.open(OTHER_SLIDE)
    marked.settle()
    marked.slides.open(SLIDE)
    assert marked.state.analysis.class_map is first.class_map
    marked.settle()
    whole, marks = weakref.ref(first.class_map), first.marks
    del first
    monkeypatch.setattr(switching, "MAX_HIDDEN_BYTES", 100)
    marked.slides.open(OTHER_SLIDE)
    marked.settle()
    gc.collect()
    assert whole() is None
    marked.slides.open(SLIDE)
    assert marked.settle().analysis.marks == marks
    assert gain_of(marked.state) != ""


class Entropy(scores.OutputScore):
    column = "entropy"
    title = "Entropy"
    unit = " bits"

    def look(self, model, reference_name, reference):
        return scores.Look("How unsure the model is", 0, 1)

    def scorer(self, model, reference):
        return lambda outputs: -(outputs.probabilities * np.log2(outputs.probabilities)).sum(1)


def test_a_new_score_needs_only_to_be_listed(desk, monkeypatch, tmp_path):
    from scipy.stats import entropy

    monkeypatch.setitem(scores.SCORES, "entropy", Entropy())
    desk.begin(SLIDE, MODEL)
    desk.maps.show_score("entropy")
    assert not desk.jobs.running  # it came with the class map
    state = desk.state
    whole = state.analysis.slide_map
    expected = entropy(whole.probabilities, base=2, axis=1)
    np.testing.assert_allclose(whole["entropy"], expected, atol=1e-5)
    scene = scene_for(state)
    assert key_for(state, scene).header == ["Entropy (bits)"]
    assert readout(scene, state, *(whole.boxes[7, :2] + 32))[-1] == f"Entropy: {expected[7]:.2f} bits"
    assert np.count_nonzero(scene.slide_colours()[..., 3]) == len(expected)
    loaded = ttt.load_results(exported(desk, tmp_path), state.slide)
    assert np.array_equal(loaded.slide_map["entropy"], whole["entropy"])


def test_marking_under_another_model_keeps_the_marks_of_classes_that_it_lacks(marked, model, tmp_path):
    renamed = replace(model, config=model.config.model_copy(update={"class_names": ("cold", "hot")}))
    ttt.save_model(renamed, tmp_path / "renamed")
    first = marked.state
    marked.models.choose(str(tmp_path / "renamed"))
    assert gain_of(marked.settle()) == ""
    marked.regions.mark(0, "hot")
    marked.regions.mark(0, "cold")
    marked.regions.mark(1, None)
    x, y, _ = first.analysis.marks[0]
    assert marked.state.analysis.marks == [*first.analysis.marks, (x, y, "cold")]
    marked.models.choose(str(MODEL))
    assert gain_of(marked.settle()) == gain_of(first)


def test_a_correction_elsewhere_keeps_a_regions_methods_and_gain(marked):
    first = marked.state
    marked.slides.correct_tissue(ttt.Region.box(0, 400, 200, 80), is_tissue=False)
    assert gain_of(marked.settle()) == gain_of(first) != ""
    marked.slides.correct_tissue(ttt.Region.box(100, 100, 190, 100), is_tissue=False)
    assert gain_of(marked.settle()) != gain_of(first)
    marked.slides.undo_correction()
    assert gain_of(marked.settle()) == gain_of(first)


def test_opened_results_do_not_change_the_users_own_tissue_or_saved_reference(marked, model, new_desk, tmp_path):
    own = marked.state
    ttt.analyse(own.slide.leaving_out(ttt.Region.box(0, 300, 400, 180)), model, BOX, centre=62).save(
        tmp_path / "theirs"
    )
    marked.files.open_results(tmp_path / "theirs")
    assert "other corrections of the tissue than yours" in marked.settle().message
    ttt.run_cohort("shift", SLIDE, model, tmp_path / "shifts", region=BOX, reference=OTHER_SLIDE)
    marked.files.open_results(tmp_path / "shifts")
    assert marked.wait().result.shift.reference_name == "planar.ome.tif"
    later = new_desk().begin(SLIDE, MODEL).analysis
    assert (later.work.reference, len(later.class_map.boxes)) == (None, len(own.analysis.class_map.boxes))


def test_a_reference_that_was_replaced_is_not_taken_for_the_chosen_one(marked, new_desk, tmp_path):
    path = shutil.copy(OTHER_SLIDE, tmp_path / "good.tif")
    marked.maps.choose_reference(path)
    marked.settle()
    shutil.copy(SLIDE, tmp_path / "new.tif")
    (tmp_path / "new.tif").replace(path)
    marked.slides.set_grid(48, True)
    state = marked.wait()
    assert "has changed since it was chosen" in state.message
    assert state.result.shift is None


def test_an_export_on_another_day_has_every_method_and_its_gain(marked, new_desk, tmp_path):
    gain = gain_of(marked.state)
    marked.regions.choose_method("reinhard")
    marked.settle()
    later = new_desk()
    later.begin(SLIDE, MODEL)
    (region,) = ttt.load_results(exported(later, tmp_path), later.state.slide).regions
    assert [each.report.method for each in region.adaptations] == ["adabn", "reinhard"]
    assert region.review_of(region.trials.recipes[0]).summary == gain
