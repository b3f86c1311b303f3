import shutil

import napari
import pytest
from desk import SMALL_MODEL
from napari.utils.shortcuts import default_shortcuts
from qtpy.QtCore import QSettings
from qtpy.QtWidgets import (
    QAbstractButton,
    QAbstractSlider,
    QAbstractSpinBox,
    QComboBox,
    QLineEdit,
    QScrollBar,
    QTabBar,
    QWidget,
)

from napari_ttt.viewer import keys
from napari_ttt.viewer.state import Lane


@pytest.fixture
def restart(new_desk, small):
    """Gives the state of a new start, once its model has loaded."""

    def start():
        desk = new_desk()
        desk.slides.open(small)
        desk.qtbot.waitUntil(lambda: Lane.MODEL not in desk.jobs.running, timeout=60_000)
        desk.jobs.cancel_all()
        return desk.state

    return start


def controls_in(dock):
    kinds = (QAbstractButton, QAbstractSlider, QAbstractSpinBox, QComboBox, QLineEdit)
    for each in dock.findChildren(QWidget):
        is_part = isinstance(each, QScrollBar) or isinstance(each.parent(), QAbstractSpinBox | QTabBar)
        if isinstance(each, kinds) and not is_part and "Corner" not in each.metaObject().className():
            yield each


def test_no_key_is_one_of_naparis():
    ours = {*keys.COMPARISON_KEYS.values(), keys.NEXT_REGION_KEY, keys.CANCEL_KEY}
    theirs = {str(each) for bindings in default_shortcuts.values() for each in bindings}
    for kind in (napari.Viewer, napari.layers.Image, napari.layers.Shapes, napari.layers.Vectors):
        theirs |= set(map(str, kind.class_keymap))
    assert "V" in theirs and len(ours) == 6 and not ours & theirs


def test_keys_compare_go_through_the_regions_and_stop_a_sweep_that_its_button_finishes(clicked):
    first = clicked.state.result.region
    clicked.shift_click(500, 500)
    clicked.wait()
    seen = []
    for key in "hjjku":
        clicked.qtbot.keyClick(clicked.canvas, key)
        seen.append(clicked.state.display.comparison.value)
    assert seen == ["Curtain", "Changed", "Adapted", "Side by side", "Unadapted"]
    clicked.qtbot.keyClick(clicked.canvas, "n")
    assert clicked.state.result.region == first

    context = clicked.dock.context
    clicked.dock.tabs.setCurrentIndex(2)
    clicked.workspace.regions.set_border(90, "black")
    clicked.qtbot.keyClick(clicked.canvas, "q")
    assert clicked.message.startswith("Cancelled")
    assert context.run.isVisible()
    clicked.press(context.run)
    clicked.wait()
    sweep = clicked.state.result.sweep
    assert sweep.is_complete and context.headline.text() == sweep.summary


def test_every_control_has_a_tooltip_and_fits_the_narrowest_dock_and_separate_docks_agree(quick):
    _, shift = quick.viewer.window.add_plugin_dock_widget("napari-ttt", "Shift")
    quick.shift_click(380, 350)
    quick.wait()
    assert "DSM" in shift.headline.text()
    assert shift.headline.text() == quick.dock.shift.headline.text()

    controls = list(controls_in(quick.dock))
    assert len(controls) > 30
    assert [each for each in controls if not (each.toolTip() or each.parent().toolTip())] == []

    tabs = quick.dock.tabs
    for index in range(tabs.count()):
        tabs.setCurrentIndex(index)
        quick.qtbot.wait(50)
        assert tabs.widget(index).widget().minimumSizeHint().width() <= quick.dock.minimumWidth(), tabs.tabText(index)


def test_the_last_model_comes_back_and_the_last_method_does_not(desk, small, restart, tmp_path):
    mine = shutil.copytree(SMALL_MODEL, tmp_path / "mine")
    desk.begin(small, mine)
    desk.regions.set_click_size(4)
    desk.regions.choose_method("adabn")
    desk.regions.set_method_settings({"prior": 7})
    desk.maps.show(threshold=0.7)
    state = restart()
    assert (state.model.name, state.click_cells, state.display.threshold) == ("mine", 4, 0.7)
    assert (state.method, state.method_settings) == ("auto", {})
    shutil.rmtree(mine)
    assert "Last time's model cannot be loaded" in restart().message
    assert restart().model.name == "colorectal"


@pytest.mark.parametrize(
    ("text", "model"), [("{", "colorectal"), ('{"method": "adabn", "model": "lymph-node"}', "lymph-node")]
)
def test_damaged_or_earlier_preferences_start_on_auto(restart, text, model):
    store = QSettings(QSettings.Format.IniFormat, QSettings.Scope.UserScope, "napari-ttt", "viewer")
    store.setValue("preferences", text)
    state = restart()
    assert (state.method, state.model.name) == ("auto", model)
