"""One analysis: its steps give what the single calls give, and it survives saving whole."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FORMAT_1, assert_is_stored_map, damage_tile, feature, stored_table, tiny_model, write_slide

import napari_ttt as ttt
from napari_ttt.analysis.analysis import Analysis
from napari_ttt.analysis.basis import Basis
from napari_ttt.analysis.choices import ADAPTED, Part
from napari_ttt.analysis.references import choose_reference
from napari_ttt.analysis.region_steps import recipe_for
from napari_ttt.analysis.steps import Run
from napari_ttt.analysis.work import Selection, Trials
from napari_ttt.cli import main
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.models.identity import ModelIdentity
from napari_ttt.progress import silent
from napari_ttt.slides.marks import Mark

SLIDE = FORMAT_1 / "slides/tiled.tiff"
BOX = ttt.Region.box(144, 144, 128, 128)
REGIONS = [BOX, ttt.Region.polygon([(30, 40), (200, 60), (90, 190)]), ttt.Region.box(250, 300, 70, 70)]
CENTRE = 58


@pytest.fixture(scope="module")
def slide():
    return ttt.open_slide(SLIDE)


@pytest.fixture(scope="module")
def model():
    return ttt.load_model(FORMAT_1 / "trained")


@pytest.fixture(scope="module")
def annotations(tmp_path_factory, slide):
    path = tmp_path_factory.mktemp("annotations") / "drawn.geojson"
    path.write_text(json.dumps([feature("Ovary", 100, 100, 110), feature("=other", 210, 210, 90)]))
    return ttt.read_annotations(path, slide)


@pytest.fixture(scope="module")
def analysed(slide, model):
    return ttt.analyse(slide, model, BOX, "reinhard", centre=CENTRE)


def computed(analysis, steps, model, rival=None, known=None):
    """`known` gathers the results, so that many analyses can share them."""
    known = {} if known is None else known
    run = Run(model, choose_runtime(), known, known.__setitem__, rival=rival)
    for step in steps:
        analysis = analysis.with_result(step, run.need(step))
    return analysis


def test_it_gives_what_the_single_calls_give(slide, model, analysed):
    adapted = ttt.adapt(slide, model, BOX, "reinhard")
    assert np.array_equal(analysed.before.probabilities, ttt.predict(slide, model, BOX).probabilities)
    assert np.array_equal(analysed.after.probabilities, ttt.predict(slide, adapted, BOX).probabilities)
    assert analysed.report == adapted.report
    shift = ttt.measure_shift(slide, model, BOX)
    assert (analysed.shift.score, analysed.shift.ratio) == (shift.score, shift.ratio)
    assert analysed.likelihood.score == ttt.measure_likelihood(slide, model, BOX).score
    sweep = ttt.ablate_context(slide, model, BOX, centre=CENTRE)
    assert np.array_equal(analysed.sweep.probabilities, sweep.probabilities)


def test_it_takes_a_reference_and_goes_without_any(slide, model):
    reference = (slide, REGIONS[1])
    found = ttt.analyse(slide, model, BOX, reference=reference, centre=CENTRE)
    assert found.shift.ratio == ttt.measure_shift(slide, model, BOX, reference=reference).ratio
    assert found.likelihood.score == ttt.measure_likelihood(slide, model, BOX, reference=reference).score
    bare = ttt.analyse(slide, tiny_model(), BOX, centre=28)
    assert (bare.shift, bare.likelihood, bare.after, bare.report.declined) == (None, None, None, True)


def test_a_whole_slide_has_its_map_and_a_sample_of_its_context(slide, model, tmp_path):
    found = ttt.analyse(slide, model, stride=20, centre=62)
    assert np.array_equal(found.before.probabilities, ttt.predict(slide, model, stride=20).probabilities)
    assert len(found.before.boxes) > 256
    assert len(found.sweep.boxes) == 128
    found.save(tmp_path / "whole")
    assert ttt.load_results(tmp_path / "whole", slide) == found


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"method": "magic"}, "no method 'magic'"),
        ({"steps": 3}, "no setting 'steps'"),
        ({"seed": -1}, "seed of -1"),
        ({"centre": 64}, "leaves no context"),
        ({"stride": 0}, "stride of 0"),
        ({"annotations": "drawn.geojson"}, "read_annotations"),
        ({"class_map": {"a": "ovary"}}, "give annotations= too"),
    ],
)
def test_bad_arguments_are_named_before_any_work(slide, model, keywords, cause):
    with pytest.raises(ttt.Error, match=cause):
        ttt.analyse(slide, model, BOX, progress=lambda _: pytest.fail("work began"), **keywords)


NAMES = st.sampled_from(["ovary", "Prostate", "=SUM(A1)", "'quoted", "a, b", "größe"])
POINTS = st.floats(0, 480, allow_nan=False)
ACTIONS = st.one_of(
    st.tuples(st.just("click"), st.sampled_from(REGIONS), st.sampled_from(["auto", "adabn", "reinhard"])),
    st.tuples(st.just("outline"), st.sampled_from(REGIONS)),
    st.tuples(st.just("mark"), st.lists(st.builds(Mark, POINTS, POINTS, NAMES), min_size=1, max_size=4)),
    st.tuples(st.just("grid"), st.sampled_from([32, 64]), st.booleans()),
    st.tuples(st.just("versus"), st.sampled_from(["adapted", "rival"])),
    st.tuples(st.sampled_from(["undo", "review", "reference", "annotate", "layer", "maps", "correct", "model"])),
)


class Session:
    """Acts on an analysis as the viewer does."""

    def __init__(self, slide, model, annotations, known):
        self.model = model
        self.rival = tiny_model(patch_size_pixels=70, spacing_um_px=model.config.spacing_um_px, centre_pixels=64)
        self.annotations = annotations
        self.known = known
        self.analysis = Analysis(Basis.of(slide, model)).with_choices(centre_px=CENTRE)

    def act(self, name, *arguments):
        getattr(self, f"do_{name}")(*arguments)
        for _ in range(2):  # some steps can be named only after others
            region = self.analysis.region
            steps = region.steps(self.model) if region and region.was_tried else {}
            if not (self.model.profile or self.analysis.work.reference):
                steps.pop(Part.SHIFT, None)
            self.compute(steps.values())

    def compute(self, steps):
        self.analysis = computed(self.analysis, steps, self.model, self.rival, self.known)
        for step, result in self.known.items():  # those that came from the same passes
            if step.basis == self.analysis.basis and not step.most_held:
                self.analysis = self.analysis.with_result(step, result)

    def under(self, slide, *grid):
        basis = Basis.of(slide, self.model, *grid)
        self.analysis = self.analysis.under(basis).with_choices(centre_px=self.model.config.patch_size_pixels - 6)

    def change_trials(self, change):
        if region := self.analysis.region:
            self.analysis = self.analysis.with_trials(region.region, change(region.trials))

    def do_outline(self, region):
        self.analysis = self.analysis.selecting(Selection.of(region))

    def do_click(self, region, method):
        self.do_outline(region)
        method = method if self.model.profile else "adabn"
        self.change_trials(lambda trials: trials.showing(recipe_for(method, {}, region)))

    def do_undo(self):
        self.change_trials(Trials.without_shown)

    def do_review(self):
        self.change_trials(lambda trials: trials.with_attempt(trials.shown, reviewed=2) if trials.shown else trials)

    def do_mark(self, marks):
        self.analysis = self.analysis.with_work(self.analysis.work.with_marks(marks))

    def do_grid(self, stride, tissue_only):
        self.under(self.analysis.slide, stride, tissue_only)

    def do_model(self):
        self.model, self.rival = self.rival, self.model
        self.under(self.analysis.slide)

    def do_correct(self):
        slide = self.analysis.slide.leaving_out(ttt.Region.box(0, 400, 100, 80))
        self.analysis = self.analysis.with_work(self.analysis.work.with_tissue_edits(slide.tissue_edits[-1:]))
        self.under(slide)

    def do_versus(self, versus):
        fits = versus == "rival" and self.model.profile
        self.analysis = self.analysis.with_choices(versus=ModelIdentity.of(self.rival) if fits else ADAPTED)

    def do_layer(self):
        self.analysis = self.analysis.with_choices(layer=self.model.network.layers[0])

    def do_reference(self):
        choice = choose_reference(
            self.analysis.slide, "=mine", self.analysis.basis, self.model, choose_runtime(), silent
        )
        self.analysis = self.analysis.with_work(replace(self.analysis.work, reference=choice))

    def do_annotate(self):
        work = self.analysis.work.with_annotations(self.annotations)
        self.analysis = self.analysis.with_work(work.with_class_map(self.analysis.classes, {"=other": None}))

    def do_maps(self):
        columns = ["shift", "log_likelihood"] if self.model.profile else []
        self.compute([self.analysis.class_map_step, *map(self.analysis.score_step, columns)])


class Known(dict):
    __repr__ = object.__repr__  # a failing example would print every array


@pytest.fixture(scope="module")
def known():
    return Known()


@pytest.fixture(scope="module")
def without_context_plots():
    from matplotlib.figure import Figure

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("napari_ttt.context.files.plot_context", lambda *_: Figure((1, 1)))
        yield


@pytest.mark.usefixtures("without_context_plots")
@settings(max_examples=30)
@given(st.lists(ACTIONS, min_size=3, max_size=9))
def test_saving_and_loading_gives_an_equal_analysis(tmp_path_factory, slide, model, annotations, known, actions):
    session = Session(slide, model, annotations, known)
    for action in [("click", BOX, "adabn"), *actions]:
        session.act(*action)
    folder = tmp_path_factory.mktemp("saved")
    session.analysis.save(folder)
    loaded = ttt.load_results(folder, slide)
    assert loaded == session.analysis
    assert loaded.notes == ()
    assert sorted(loaded.marks) == sorted(session.analysis.marks)
    for theirs, ours in zip(loaded.regions, session.analysis.regions, strict=True):
        if ours.shift:
            assert np.array_equal(theirs.shift.source_features, ours.shift.source_features)
    assert not any(str(FORMAT_1).encode() in path.read_bytes() for path in folder.rglob("*.json"))


def test_any_difference_makes_two_analyses_unequal(slide, model, analysed, annotations):
    def nudged(step, change):
        return replace(analysed, results={**analysed.results, step: change(analysed.results[step])})

    def next_float(values):
        return np.nextafter(values, np.float32(2))

    steps = analysed.region.steps(model)
    work = analysed.work
    trials = analysed.region.trials
    different = [
        nudged(
            steps[Part.CLASSES],
            lambda old: replace(old, columns={"probabilities": next_float(old.columns["probabilities"])}),
        ),
        nudged(steps[Part.ADAPTATION], lambda old: replace(old, report=replace(old.report, summary="other"))),
        nudged(steps[Part.SHIFT], lambda old: replace(old, null_distribution=old.null_distribution[1:])),
        nudged(steps[Part.LIKELIHOOD], lambda old: replace(old, values=next_float(old.values))),
        nudged(steps[Part.SWEEP], lambda old: replace(old, probabilities=next_float(old.probabilities))),
        analysed.with_work(work.with_marks([Mark(1, 2, "ovary")])),
        analysed.with_work(work.with_annotations(annotations)),
        analysed.with_trials(BOX, trials.with_attempt(trials.shown, reviewed=1)),
        analysed.with_choices(fill="white"),
        analysed.selecting(None),
        analysed.under(Basis.of(slide, model, 64)),
    ]
    assert [each == analysed for each in different] == [False] * len(different)
    assert ttt.analyse(ttt.open_slide(SLIDE), model, BOX, "reinhard", centre=CENTRE) == analysed


def test_a_changed_input_hides_only_the_results_that_depend_on_it(slide, model, analysed):
    choice = choose_reference(slide, None, analysed.basis, model, choose_runtime(), silent)
    referred = analysed.with_work(replace(analysed.work, reference=choice))
    assert (referred.shift, referred.likelihood) == (None, None)
    assert (referred.before, referred.after, referred.sweep) == (analysed.before, analysed.after, analysed.sweep)
    refilled = analysed.with_choices(fill="white")
    assert (refilled.sweep, refilled.shift) == (None, analysed.shift)
    for other in (slide.leaving_out(REGIONS[2]), slide.reopened((1.0, 1.0), icc=False)):
        moved = analysed.under(Basis.of(other, model))
        assert (moved.before, moved.after, moved.shift, moved.sweep) == (None,) * 4
        assert moved.under(analysed.basis).before is analysed.before


def test_a_map_that_was_cut_short_goes_on_to_the_same_map(slide, model):
    analysis = Analysis(Basis.of(slide, model, 16))
    kept = {}
    counts = []

    def stop_early(update):
        if update.done > 100:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Run(model, choose_runtime(), {}, kept.__setitem__, stop_early).need(analysis.class_map_step)
    begun = kept[analysis.class_map_step]
    assert 0 < begun.is_done.sum() < len(begun.is_done)
    assert np.array_equal(begun.labels >= 0, begun.is_done)
    Run(model, choose_runtime(), kept, kept.__setitem__, lambda update: counts.append(update.done)).need(
        analysis.class_map_step
    )
    assert counts[0] > begun.is_done.sum()
    expected = ttt.predict(slide, model, stride=16).probabilities
    assert np.array_equal(kept[analysis.class_map_step].probabilities, expected)
    np.testing.assert_allclose(kept[analysis.score_step("shift")].values, ttt.map_shift(slide, model, stride=16).values)


def test_an_unfinished_sweep_is_saved_as_far_as_it_got(slide, model, analysed, tmp_path):
    step = analysed.region.steps(model)[Part.SWEEP]
    is_done = analysed.sweep.is_done.copy()
    is_done[1:, :5] = is_done[:, 0] = False
    probabilities = np.where(is_done[..., None], analysed.sweep.probabilities, 0)
    unfinished = replace(analysed.sweep, is_done=is_done, probabilities=probabilities)
    cut_short = replace(analysed, results={**analysed.results, step: unfinished})
    cut_short.save(tmp_path / "cut")
    loaded = ttt.load_results(tmp_path / "cut", slide)
    assert loaded == cut_short
    assert np.array_equal(computed(loaded, [step], model).sweep.probabilities, analysed.sweep.probabilities)


def test_a_damaged_slides_missing_patches_are_saved(model, nest, tmp_path):
    whole = write_slide(tmp_path / "whole.tiff", nest.read(200, 700, 600, 512), mpp=0.97, compression="jpeg")
    slide = ttt.open_slide(damage_tile(whole, 1, tmp_path / "damaged.tiff"))
    found = ttt.analyse(slide, model, method="adabn", centre=62)
    found = computed(found, [found.score_step("shift")], model)
    assert len(found.before.missing_boxes) > 0
    assert np.array_equal(found.slide_map.boxes, found.before.boxes)
    found.save(tmp_path / "saved")
    assert ttt.load_results(tmp_path / "saved", slide) == found


@pytest.mark.slow
def test_a_segmenters_analysis_is_saved_whole(nest, unet, tmp_path):
    found = ttt.analyse(nest, unet, ttt.Region.box(300, 700, 200, 200), "adabn", centre=90)
    assert found.before.unit == "cells"
    found.save(tmp_path / "saved")
    assert ttt.load_results(tmp_path / "saved", nest) == found


def test_a_folder_is_never_replaced(analysed, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ttt.Error, match="already exists"):
        analysed.save(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("with_model", [False, True])
def test_the_first_releases_viewer_folder_loads_whole(slide, model, with_model):
    folder = FORMAT_1 / "viewer-results/tiled"
    found = ttt.load_results(folder, slide, model if with_model else None)
    assert_is_stored_map(found.slide_map, folder)
    np.testing.assert_allclose(found.slide_map["shift"], stored_table(folder / "shift-map.csv")[1][:, 0], rtol=1e-6)
    areas = json.loads((folder / "run.json").read_text())["area_mm2"]
    np.testing.assert_allclose(found.slide_map.areas_mm2, list(areas.values()))
    assert found.marks == [(160, 160, "prostate"), (192, 192, "ovary"), (192, 224, "prostate")]
    assert [[each.report.method for each in region.adaptations] for region in found.regions] == [
        ["reinhard", "adabn"],
        ["adabn"],
    ]
    for number, region in enumerate(found.regions, 1):
        place = folder / f"region-{number}"
        assert_is_stored_map(region.before, place)
        for order, adaptation in enumerate(region.adaptations, 1):
            assert_is_stored_map(adaptation.after, place / f"adapted-{order}")
        stored = json.loads((place / "shift.json").read_text())
        shift = region.shift
        assert [shift.verdict, shift.score, shift.ratio] == [stored["verdict"], stored["dsm"], stored["ratio"]]
        assert region.likelihood.score == stored["pixelcnn_distance"]
        table = stored_table(place / "context.csv")[1]
        np.testing.assert_allclose(region.sweep.probabilities.reshape(-1, 2), table[:, 1:], atol=1e-6)
    with pytest.raises(ttt.Error, match="without their features"):
        _ = found.shift.features


@pytest.mark.parametrize(
    ("name", "slide_name"),
    [
        ("command-results", "tiled.tiff"),
        ("command-results", "picture.png"),
        ("command-results", "planar.ome.tif"),
        ("adapted-results", "tiled.tiff"),
    ],
)
def test_the_first_releases_command_folders_load_without_their_model(name, slide_name, tmp_path):
    slide = ttt.open_slide(FORMAT_1 / "slides" / slide_name)
    folder = FORMAT_1 / name / slide.path.stem
    found = ttt.load_results(FORMAT_1 / name, slide)
    class_map = found.after or found.slide_map
    assert_is_stored_map(class_map, folder)
    areas = json.loads((folder / "run.json").read_text())["area_mm2"]
    np.testing.assert_allclose(class_map.areas_mm2, list(areas.values()))
    assert class_map.inked_count is None
    found.save(tmp_path / "again")
    assert ttt.load_results(tmp_path / "again", slide) == found


def test_what_the_commands_wrote_loads_as_one_analysis(slide, model, analysed, tmp_path):
    common = [
        str(SLIDE),
        "--model",
        str(FORMAT_1 / "trained"),
        "--out",
        str(tmp_path),
        "--region",
        "144",
        "144",
        "128",
        "128",
    ]
    assert main(["predict", *common, "--adapt", "reinhard"]) == 0
    assert main(["shift", *common, "--map", "--reference", str(SLIDE)]) == 0
    assert main(["context", *common, "--centre", str(CENTRE), "--versus", "lymph-node"]) == 0
    found = ttt.load_results(tmp_path, slide)
    assert (len(found.regions), found.before, found.notes) == (1, None, ())
    np.testing.assert_allclose(found.after.probabilities, analysed.after.probabilities, atol=1e-6)
    assert found.shift.ratio == ttt.measure_shift(slide, model, BOX, reference=slide).ratio
    assert found.shift.reference_name == "tiled.tiff"
    assert list(found.region.scores.columns) == ["shift", "log_likelihood"]
    own, second = found.region.sweeps
    np.testing.assert_allclose(own.probabilities, analysed.sweep.probabilities, atol=1e-6)
    assert (second.name, second.classes, second.is_complete) == ("lymph-node", ["normal", "tumour"], True)
    ttt.write_report(found, tmp_path / "report.html")
    assert "Shift from tiled.tiff" in (tmp_path / "report.html").read_text()


def test_another_slide_or_model_is_refused(slide, nest, lymph_node):
    with pytest.raises(ttt.Error, match="another slide"):
        ttt.load_results(FORMAT_1 / "viewer-results", nest)
    with pytest.raises(ttt.Error, match="made by trained"):
        ttt.load_results(FORMAT_1 / "viewer-results", slide, lymph_node)


@pytest.fixture
def marked(analysed, tmp_path):
    marks = [Mark(160.5, 170.25, "prostate"), Mark(3, 4, "=stroma")]
    analysed.with_work(analysed.work.with_marks(marks)).save(tmp_path / "marked")
    return tmp_path / "marked"


def test_the_table_of_marks_has_their_patches_and_survives_a_spreadsheet(slide, marked):
    header, first, second = csv.reader((marked / "marks.csv").read_text().splitlines())
    assert header == ["minx", "miny", "width", "height", "class", "x", "y", "name"]
    assert first == ["128", "128", "64", "64", "2", "160.5", "170.25", "prostate"]
    assert second[4:] == ["", "3", "4", "'=stroma"]
    lines = [
        ";".join(cell.replace(".", ",") for cell in row) for row in ([name.upper() for name in header], second, first)
    ]
    (marked / "marks.csv").write_text("\r\n".join(["My marks", "", *lines]), encoding="utf-8-sig")
    assert sorted(ttt.load_results(marked, slide).marks) == [(3, 4, "=stroma"), (160.5, 170.25, "prostate")]
    (marked / "marks.csv").write_text("\n".join(lines).replace("prostate", "ovary"))
    with pytest.raises(ttt.Error, match=r"marks\.csv.*line 3"):
        ttt.load_results(marked, slide)


def test_any_damaged_file_is_named(slide, marked, tmp_path):
    unread = {"context.png", "context-patches.csv", "context-sizes.csv"}
    for path in (path for path in marked.rglob("*.*") if path.name not in unread):
        copy = shutil.copytree(marked, tmp_path / "copy")
        (copy / path.relative_to(marked)).write_bytes(b"\x00garbled")
        with pytest.raises(ttt.Error, match=path.name):
            ttt.load_results(copy, slide)
        shutil.rmtree(copy)
