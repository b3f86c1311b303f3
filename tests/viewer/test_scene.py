"""The pure functions from a state to what is shown, and to the steps that it lacks. They need no Qt."""

from dataclasses import replace

import numpy as np
import pytest
from desk import assert_paints, at_cells, painted
from driver import centres

import napari_ttt as ttt
from napari_ttt.analysis.analysis import Analysis
from napari_ttt.analysis.basis import Basis
from napari_ttt.analysis.choices import Part
from napari_ttt.analysis.colours import class_colours
from napari_ttt.analysis.region_steps import recipe_for
from napari_ttt.analysis.steps import Run
from napari_ttt.analysis.work import Selection, Trials
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.shift.likelihood import LIKELIHOOD_COLUMN
from napari_ttt.shift.maps import SHIFT_COLUMN
from napari_ttt.viewer.docks.legend import key_for
from napari_ttt.viewer.scene import readout, scene_for
from napari_ttt.viewer.state import Comparison, Display, Lane, State, Topic
from napari_ttt.viewer.workspace.scheduling import lacking_steps

REGION = ttt.Region.box(186, 186, 372, 372)  # 6 × 6 cells
OUTSIDE = (93, 93)  # the middle of the first patch


def with_results(state, *steps):
    results = dict(state.analysis.results)
    run = Run(state.model, state.runtime, results, results.__setitem__)
    for step in steps:
        run.need(step)
    return replace(state, analysis=replace(state.analysis, results=results))


def showing(state, **display):
    return replace(state, display=Display(**display))


def lacking_parts(state, lane=Lane.REGION):
    parts = {step: part for part, step in state.region_steps.items()}
    return [parts[step] for step in lacking_steps(state)[lane]]


def busy_lanes(state):
    return {lane for lane, steps in lacking_steps(state).items() if steps}


@pytest.fixture(scope="module")
def opened(nest, lymph_node):
    slide = ttt.open_slide(nest.read(200, 700, 760, 700), 0.5)
    analysis = Analysis(Basis.of(slide, lymph_node)).with_choices(centre_px=92)
    return State(slide=slide, model=lymph_node, runtime=choose_runtime(), analysis=analysis)


@pytest.fixture(scope="module")
def finished_map(opened):
    return with_results(opened, opened.analysis.class_map_step)


@pytest.fixture(scope="module")
def selected(finished_map):
    trials = Trials().showing(recipe_for("adabn", {}, REGION))
    analysis = finished_map.analysis.selecting(Selection.of(REGION)).with_trials(REGION, trials)
    return replace(finished_map, analysis=analysis)


@pytest.fixture(scope="module")
def adapted(selected):
    return with_results(selected, selected.region_steps[Part.ADAPTATION])


@pytest.fixture(scope="module")
def whole(opened):
    return ttt.predict(opened.slide, opened.model)


@pytest.fixture(scope="module")
def before(opened):
    return ttt.predict(opened.slide, opened.model, REGION)


@pytest.fixture(scope="module")
def after(opened):
    return ttt.predict(opened.slide, ttt.adapt(opened.slide, opened.model, REGION, "adabn"), REGION)


def test_a_slide_is_clear_until_it_is_mapped(opened, finished_map, whole):
    assert scene_for(State()) is None
    assert not painted(opened).any()
    assert readout(scene_for(opened), opened, *OUTSIDE) == []
    assert key_for(opened, scene_for(opened)).header[0] == "So far"
    assert_paints(finished_map, whole)


def test_a_region_that_is_not_classified_yet_leaves_the_map_as_it_is(selected, whole):
    assert scene_for(selected).caption == "Unadapted"
    assert_paints(selected, whole)


@pytest.mark.parametrize(
    ("comparison", "caption", "adapted_columns"),
    [
        (Comparison.ADAPTED, "In the region: adapted (adabn)", [6]),
        (Comparison.UNADAPTED, "Unadapted", [0]),
        (Comparison.CURTAIN, "Left: unadapted\nRight, in the region: adapted (adabn)", [3]),
        (Comparison.SIDE_BY_SIDE, "Left: unadapted\nRight, in the region: adapted (adabn)", [0, 6]),
    ],
)
def test_each_pane_is_adapted_where_the_caption_says(adapted, whole, after, comparison, caption, adapted_columns):
    state = showing(adapted, comparison=comparison)
    scene = scene_for(state)
    assert (scene.caption, len(scene.panes)) == (caption, len(adapted_columns))
    unadapted = whole.labels.reshape(9, 10)
    changed_columns = np.flatnonzero((unadapted[2:8, 2:8] != after.labels.reshape(6, 6)).any(0))
    assert changed_columns.min() < 3 <= changed_columns.max()
    for pane, count in enumerate(adapted_columns):
        expected = unadapted.copy()
        expected[2:8, 8 - count : 8] = after.labels.reshape(6, 6)[:, 6 - count :]
        np.testing.assert_array_equal(painted(state, pane)[..., :3], class_colours(2)[expected])


def test_the_view_of_changes_is_clear_everywhere_else(adapted, before, after):
    image = painted(showing(adapted, comparison=Comparison.CHANGED))
    is_changed = before.labels != after.labels
    assert np.count_nonzero(image[..., 3]) == is_changed.sum() > 0
    colours = at_cells(image, after.patches)[is_changed, :3]
    np.testing.assert_array_equal(colours, class_colours(2)[after.labels[is_changed]])


def test_the_readout_has_both_maps_in_the_region_one_outside_and_none_off_the_slide(adapted, whole, before, after):
    scene = scene_for(adapted)
    index = np.abs(before.probabilities - after.probabilities)[:, 1].argmax()
    lines = readout(scene, adapted, *centres(before)[index])
    for line, name, each in zip(lines, ("Unadapted", "Adapted"), (before, after), strict=True):
        assert line.startswith(f"{name}: {each.classes[each.labels[index]]} {each.probabilities[index].max():.0%}")
    (line,) = readout(scene, adapted, *OUTSIDE)
    assert line.startswith(f"This patch: tumour {whole.probabilities[0, 1]:.0%}")
    assert readout(scene, adapted, -500, 93) == []


def test_the_readout_names_an_unlikely_class_only_while_its_probability_is_shown(finished_map, whole):
    point = centres(whole)[whole.probabilities[:, 0].argmin()]
    assert readout(scene_for(finished_map), finished_map, *point) == ["This patch: tumour 100%"]
    state = showing(finished_map, probability_of=0)
    assert readout(scene_for(state), state, *point) == ["This patch: tumour 100%, normal 0%"]


def test_the_key_has_each_classs_area_before_and_after(adapted, before, after):
    key = key_for(adapted, scene_for(adapted))
    assert key.header == ["In the region", "Unadapted, mm²", "Adapted, mm²"]
    counts = [each.labels.sum() for each in (before, after)]
    assert key.rows[1] == ["tumour", *(f"{count * 0.031**2:.4f} ({count / 36:.0%})" for count in counts)]


def test_a_slide_lacks_its_map_and_then_only_what_is_asked_for(opened, finished_map):
    assert busy_lanes(State()) == set()
    assert busy_lanes(opened) == {Lane.MAP}
    assert busy_lanes(finished_map) == set()
    assert busy_lanes(showing(finished_map, score=SHIFT_COLUMN)) == set()  # it came with the map
    assert busy_lanes(showing(finished_map, score=LIKELIHOOD_COLUMN)) == {Lane.SCORE}
    assert busy_lanes(showing(finished_map, shows_tissue=True)) == {Lane.TISSUE}


def test_what_the_open_tab_shows_is_computed_first(selected, adapted):
    assert lacking_parts(selected) == [Part.CLASSES, Part.SHIFT, Part.ADAPTATION, Part.LIKELIHOOD]
    assert lacking_parts(showing(selected, topic=Topic.SHIFT))[1:3] == [Part.SHIFT, Part.LIKELIHOOD]
    assert lacking_parts(adapted) == [Part.SHIFT, Part.GALLERY, Part.LIKELIHOOD, Part.FILMSTRIP, Part.SWEEP]
    on_context = showing(adapted, topic=Topic.CONTEXT)
    assert lacking_parts(on_context)[0] is Part.SWEEP
    assert lacking_parts(on_context, Lane.FILMSTRIP) == [Part.FILMSTRIP]


def test_a_failed_step_is_not_tried_again_and_only_a_failed_map_stops_the_others(selected):
    def failing(part):
        return replace(selected, failures={selected.region_steps[part]: "It failed."})

    assert lacking_parts(failing(Part.SHIFT)) == [Part.CLASSES, Part.ADAPTATION, Part.LIKELIHOOD]
    assert lacking_parts(failing(Part.CLASSES)) == []


def test_another_border_lacks_only_the_steps_that_depend_on_it(adapted):
    state = adapted
    while steps := lacking_steps(state)[Lane.REGION]:
        state = with_results(state, *steps)
    white = replace(state, analysis=state.analysis.with_choices(fill="white"))
    assert lacking_parts(white) == [Part.FILMSTRIP, Part.SWEEP]
