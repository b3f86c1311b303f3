"""A seeded walk through the interface that never waits for a job. NAPARI_TTT_WALK sets its steps, and their seed."""

import logging
import os
from contextlib import suppress

import numpy as np
import pytest
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication, QComboBox, QPushButton, QSlider, QTabWidget
from support import write_slide

import napari_ttt as ttt
from napari_ttt.viewer.docks.main import MainDock
from napari_ttt.viewer.reader import SLIDE_KEY
from napari_ttt.viewer.scene import paint

STEPS = int(os.environ.get("NAPARI_TTT_WALK", "150"))
SLOW = ("memo", "ttt++")


class Walk:
    def __init__(self, driver, slides):
        self.driver, self.slides, self.random = driver, slides, np.random.default_rng(STEPS)
        self.layers, self.state, self.checked = driver.viewer.layers, driver.state, set()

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

    def change_model(self):
        self.driver.workspace.choose_model(self.pick(self.driver.state.model_sources))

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
            self.driver.qtbot.waitUntil(lambda: "region" not in self.driver.workspace.jobs.running, timeout=1200)

    def check(self):
        """What is shown is of the slide, the model and the region that are shown."""
        state, analysis = self.state, self.state.analysis
        assert "unexpected" not in state.message
        if analysis is None:
            return
        assert analysis.slide is state.slide and analysis.model is state.model
        assert [layer.metadata[SLIDE_KEY] for layer in self.layers if SLIDE_KEY in layer.metadata] == [state.slide]
        assert all(np.array_equal(layer.affine.affine_matrix, np.eye(3)) for layer in self.layers)
        canvas = self.driver.dock.slide.plugin.canvas
        if (layer := canvas._layers.get(("map", 0))) in self.layers and not self.driver.workspace.jobs.running:
            assert np.array_equal(layer.data, paint(canvas.scene, canvas.scene.panes[0], analysis))
        if (result := state.result) and (result, result.attempt) not in self.checked:
            self.checked.add((result, result.attempt))
            place, model = (result.region, analysis.options), analysis.model
            maps = [(model, result.before)]
            if result.after and self.random.random() < 0.3:
                recipe = result.attempt.recipe
                adapted = ttt.adapt(state.slide, model, recipe.region, recipe.method, **recipe.settings, **place[1])
                maps.append((adapted, result.after))
            for each, shown in maps:
                expected = ttt.predict(state.slide, each, place[0], **place[1])
                np.testing.assert_allclose(shown.probabilities, expected.probabilities, atol=0.03)


@pytest.fixture
def dialogs_cancelled(qapp):
    """An open dialog would otherwise wait for ever."""
    timer = QTimer(interval=100)
    timer.timeout.connect(lambda: (dialog := QApplication.activeModalWidget()) and dialog.reject())
    timer.start()
    yield
    timer.stop()


@pytest.mark.timeout(200 + STEPS)
def test_a_random_walk(quick, dialogs_cancelled, nest, unet_folder, tmp_path, caplog):
    quick.workspace.choose_model(str(unet_folder))
    quick.wait()
    quick.workspace.choose_model("lymph-node")
    quick.state.click_cells = 3
    walk = Walk(quick, [quick.state.slide.path, write_slide(tmp_path / "other.tiff", nest.read(800, 100, 720, 740))])
    moves = [walk.click, walk.press, walk.choose, walk.rest] * 4 + [walk.change_tab, walk.type, walk.disturb_layers] * 2
    moves += [walk.drag, walk.slide, walk.open, walk.open, walk.change_model, walk.reopen_dock]
    for step in range(STEPS):
        move = walk.pick(moves)
        print(step, move.__name__)
        move()
        quick.qtbot.wait(20)
        walk.check()
    quick.wait()
    walk.check()
    assert len(walk.checked) > STEPS // 50
    assert [record for record in caplog.records if record.levelno >= logging.ERROR] == []
