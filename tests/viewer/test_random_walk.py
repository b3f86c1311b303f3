"""A seeded walk through the interface that never waits for a job. NAPARI_TTT_WALK sets its steps, and their seed."""

import json
import logging
import os
from contextlib import suppress

import numpy as np
import pytest
from desk import SMALL_MODEL, at_cells
from driver import centres
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication, QComboBox, QMessageBox, QPushButton, QSlider, QTabWidget
from support import feature, write_slide

import napari_ttt as ttt
from napari_ttt.analysis.colours import class_colours
from napari_ttt.viewer.docks.main import MainDock
from napari_ttt.viewer.reader import SLIDE_KEY
from napari_ttt.viewer.state import Comparison, Lane, Topic

STEPS = int(os.environ.get("NAPARI_TTT_WALK", "150"))
SLOW = ("memo", "ttt++", "colorectal")
ROUNDING = 0.03  # of a probability, between one batch and another


class Api:
    """The maps that the Python calls give, for a state's slide, model and grid."""

    def __init__(self):
        self.maps = {}

    def predict(self, state, region=None, recipe=None):
        basis = state.analysis.basis
        grid = {"stride": basis.stride, "tissue_only": basis.tissue_only}
        slide = state.slide
        model = state.model
        key = (slide.fingerprint, slide.tissue_edits, model.fingerprint, *grid.values(), region, recipe)
        if key not in self.maps:
            if recipe:
                model = ttt.adapt(slide, model, recipe.region, recipe.method, **recipe.settings, **grid)
            self.maps[key] = ttt.predict(slide, model, region, **grid)
        return self.maps[key]


def assert_has_colours_of(image, expected, display, where):
    """Near ties are left out."""
    pixels = at_cells(image, expected.patches)
    if display.probability_of is None:
        second, first = np.sort(expected.probabilities)[:, -2:].T
        is_clear = where & (first - second > 2 * ROUNDING)
        colours = class_colours(len(expected.classes))[expected.labels]
        np.testing.assert_array_equal(pixels[is_clear, :3], colours[is_clear])
        assert pixels[where, 3].all()
    else:
        excess = expected.probabilities[:, display.probability_of] - display.threshold
        is_clear = where & (abs(excess) > ROUNDING)
        np.testing.assert_array_equal(pixels[is_clear, 3] == 255, excess[is_clear] > 0)


class Walk:
    def __init__(self, driver, slides, annotations):
        self.driver = driver
        self.slides = slides
        self.annotations = annotations
        self.random = np.random.default_rng(STEPS)
        self.layers = driver.viewer.layers
        self.api = Api()
        self.checked_regions = set()

    @property
    def state(self):
        return self.driver.state

    def pick(self, items):
        return items[self.random.integers(len(items))]

    def usable(self, kind):
        return [each for each in self.driver.dock.findChildren(kind) if each.isVisible() and each.isEnabled()]

    def click(self):
        if self.state.slide:
            for _ in range(self.random.integers(1, 4)):
                self.driver.shift_click(*self.random.uniform(-30, 700, 2))

    def drag(self):
        if self.state.slide:
            self.driver.drag(*self.random.uniform(0, 700, (3, 2)))
            self.driver.hover(*self.random.uniform(0, 700, 2))

    def press(self):
        if buttons := [each for each in self.usable(QPushButton) if not each.menu()]:
            self.driver.press(self.pick(buttons))

    def choose(self):
        menu = self.pick(self.usable(QComboBox))
        names = (menu.itemText(index) for index in range(menu.count()))
        if names := [name for name in names if not name.startswith(("Download", *SLOW))]:
            self.driver.choose(menu, self.pick(names))

    def slide(self):
        if sliders := self.usable(QSlider):
            (slider := self.pick(sliders)).triggerAction(
                self.pick([slider.SliderAction.SliderToMaximum, slider.SliderAction.SliderPageStepSub])
            )

    def change_tab(self):
        (tabs := self.pick(self.usable(QTabWidget))).setCurrentIndex(int(self.random.integers(tabs.count())))

    def type(self):
        self.driver.qtbot.keyClick(self.driver.canvas, self.pick("uhjknqv127"))

    def open(self):
        self.driver.viewer.open(self.pick(self.slides), plugin="napari-ttt")

    def import_annotations(self):
        self.driver.workspace.files.import_annotations(self.annotations)

    def use_region_menu(self):
        if self.state.analysis:
            self.trigger(self.driver.dock.slide.new_region.menu(), "Remove", "The visible area", "Match")

    def use_open_menu(self):
        row = self.driver.dock.slide.slide_row
        row.opener.menu().aboutToShow.emit()
        self.trigger(self.pick([row.recent, row.recent, row.forgetting]), "")

    def trigger(self, menu, *beginnings):
        menu.aboutToShow.emit()
        actions = [each for each in menu.actions() if each.isEnabled() and each.text().startswith(beginnings)]
        if actions:
            action = self.pick(actions)
            print("   ", menu.title(), action.text())
            action.trigger()

    def change_model(self):
        self.driver.workspace.models.choose(self.pick(list(self.state.known_models)))

    def disturb_layers(self):
        if len(self.layers):
            index, kind = int(self.random.integers(len(self.layers))), self.random.integers(3)
            if kind == 0:
                self.layers.pop(index)
            elif kind == 1:
                self.layers[index].name = self.pick(["mine", "map", "region"])
            else:
                self.layers.move(index, int(self.random.integers(len(self.layers))))

    def reopen_dock(self):
        window = self.driver.viewer.window
        window.remove_dock_widget(self.driver.dock)
        self.driver.dock.deleteLater()
        _, self.driver.dock = window.add_plugin_dock_widget("napari-ttt", "All docks")
        assert isinstance(self.driver.dock, MainDock)

    def rest(self):
        with suppress(self.driver.qtbot.TimeoutError):
            self.driver.qtbot.waitUntil(lambda: Lane.REGION not in self.driver.workspace.jobs.running, timeout=1200)

    def check(self):
        """What is shown is of the slide, the model and the region that are shown."""
        state = self.state
        assert "unexpected" not in " ".join([state.message, *state.failures.values()])
        assert state.saving_problem == ""
        if state.analysis is None:
            return
        assert state.analysis.slide is state.slide
        assert state.analysis.basis.model.fingerprint == state.model.fingerprint
        assert [layer.metadata[SLIDE_KEY] for layer in self.layers if SLIDE_KEY in layer.metadata] == [state.slide]
        assert all(np.array_equal(layer.affine.affine_matrix, np.eye(3)) for layer in self.layers)
        layer = self.driver.dock.slide.plugin.canvas._layers.get(("map", 0))
        if layer in self.layers and not (state.display.shows_tissue or state.display.score):
            self.check_outside_the_region(state, layer.data)
            if state.result and not (state.simulation or (state.display.topic is Topic.CONTEXT and state.sweeps)):
                self.check_the_region(state, layer.data)

    def check_outside_the_region(self, state, image):
        display = state.display
        if not (state.analysis.class_map and state.analysis.class_map.is_complete):
            return
        whole = self.api.predict(state)
        is_outside = np.ones(len(whole.labels), bool)
        if state.result:
            inside = set(map(tuple, self.api.predict(state, state.result.region).boxes.tolist()))
            is_outside = np.array([tuple(box) not in inside for box in whole.boxes.tolist()])
        if state.simulation:
            is_clear = False
        elif display.topic is Topic.CONTEXT and state.sweeps:
            is_clear = display.context_view.size_count == 0
        else:
            is_clear = state.result and state.result.after and display.comparison is Comparison.CHANGED
        if is_clear:
            assert not at_cells(image, whole.patches)[is_outside, 3].any()
        else:
            assert_has_colours_of(image, whole, display, is_outside)

    def check_the_region(self, state, image):
        result = state.result
        display = state.display
        before = self.api.predict(state, result.region)
        after = self.api.predict(state, result.region, result.trials.shown) if result.after else before
        np.testing.assert_allclose(result.before.probabilities, before.probabilities, atol=ROUNDING)
        np.testing.assert_allclose((result.after or result.before).probabilities, after.probabilities, atol=ROUNDING)

        x = centres(before)[:, 0]
        left, _, right, _ = result.region.bounds
        from_curtain = (x - left - display.curtain * (right - left)) / before.patches.grid.painted.stride_px[0]
        everywhere = np.ones(len(x), bool)
        nowhere = ~everywhere
        shows_before, shows_after = {
            Comparison.ADAPTED: (nowhere, everywhere),
            Comparison.UNADAPTED: (everywhere, nowhere),
            Comparison.SIDE_BY_SIDE: (everywhere, nowhere),  # in the first pane
            Comparison.CURTAIN: (from_curtain < -0.5, from_curtain > 0.5),
            Comparison.CHANGED: (nowhere, before.labels != after.labels),
        }[display.comparison]
        assert_has_colours_of(image, before, display, shows_before)
        assert_has_colours_of(image, after, display, shows_after)
        self.checked_regions.add((result.region, result.trials.shown))


def answer_dialog():
    """A question is agreed to, and any other dialog is cancelled."""
    dialog = QApplication.activeModalWidget()
    if isinstance(dialog, QMessageBox):
        next(each for each in dialog.buttons() if each is not dialog.defaultButton()).click()
    elif dialog:
        dialog.reject()


@pytest.fixture
def dialogs_answered(qapp):
    """An open dialog would otherwise wait for ever."""
    timer = QTimer(interval=100)
    timer.timeout.connect(answer_dialog)
    timer.start()
    yield
    timer.stop()


@pytest.mark.slow
@pytest.mark.timeout(200 + 2 * STEPS)
def test_a_random_walk(quick, dialogs_answered, small, nest, unet_folder, tmp_path, caplog):
    for model in (str(unet_folder), SMALL_MODEL, "lymph-node"):
        quick.workspace.models.choose(model)
        quick.wait()
    quick.workspace.regions.set_click_size(3)
    other = write_slide(tmp_path / "other.tiff", nest.read(800, 100, 720, 740))
    annotations = tmp_path / "a.geojson"
    annotations.write_text(json.dumps([feature("tumour", 100, 100, 300), feature("normal", 400, 300, 250)]))
    walk = Walk(quick, [small, other], annotations)
    moves = [walk.click, walk.press, walk.choose, walk.rest] * 4
    moves += [walk.change_tab, walk.type, walk.disturb_layers, walk.open, walk.use_region_menu, walk.use_open_menu] * 2
    moves += [walk.drag, walk.slide, walk.change_model, walk.reopen_dock, walk.import_annotations]
    for step in range(STEPS):
        is_idle = quick.state.slide is None and walk.random.random() < 0.3  # little can be done with no slide
        move = walk.open if is_idle else walk.pick(moves)
        print(step, move.__name__)
        move()
        quick.qtbot.wait(20)
        walk.check()
    quick.wait()
    walk.check()
    assert len(walk.checked_regions) > STEPS // 50
    assert [record for record in caplog.records if record.levelno >= logging.ERROR] == []
