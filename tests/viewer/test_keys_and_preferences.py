import shutil

import napari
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

from napari_ttt.sample_data import BUNDLED_MODELS
from napari_ttt.viewer import keys
from napari_ttt.viewer.state import Comparison
from napari_ttt.viewer.workspace import Workspace


def reopened(window, slide):
    workspace = Workspace()
    workspace.show_slide(slide)
    window.qtbot.waitUntil(lambda: "model" not in workspace.jobs.running, timeout=60_000)
    workspace.jobs.cancel(*workspace.jobs.running)
    return workspace.state


def test_no_key_is_one_of_naparis():
    ours = {*keys.COMPARISON_KEYS.values(), keys.NEXT_REGION_KEY, keys.CANCEL_KEY}
    theirs = {str(each) for bindings in default_shortcuts.values() for each in bindings}
    for kind in (napari.Viewer, napari.layers.Image, napari.layers.Shapes, napari.layers.Vectors):
        theirs |= set(map(str, kind.class_keymap))
    assert "V" in theirs and len(ours) == 6 and not ours & theirs


def test_keys_compare_and_go_through_the_regions(quick):
    for place in (200, 500):
        quick.shift_click(place, place)
        quick.wait()
    seen = []
    for key in "hjju":
        quick.qtbot.keyClick(quick.canvas, key)
        seen.append(quick.state.display.comparison)
    assert seen == [Comparison.CURTAIN, Comparison.CHANGED, Comparison.ADAPTED, Comparison.UNADAPTED]
    quick.qtbot.keyClick(quick.canvas, "n")
    assert quick.state.result is quick.state.analysis.regions[0]
    quick.workspace.click(350, 350)
    quick.qtbot.keyClick(quick.canvas, "q")
    assert quick.message.startswith("Cancelled")


def test_every_control_has_a_tooltip(quick):
    quick.shift_click(200, 200)
    quick.wait()
    controls, parts = (
        (QAbstractButton, QAbstractSlider, QAbstractSpinBox, QComboBox, QLineEdit),
        (QAbstractSpinBox, QTabBar),
    )
    found = [
        each
        for each in quick.dock.findChildren(QWidget)
        if isinstance(each, controls) and not isinstance(each, QScrollBar)
    ]
    found = [
        each for each in found if not isinstance(each.parent(), parts) and "Corner" not in each.metaObject().className()
    ]
    assert len(found) > 30 and [each for each in found if not (each.toolTip() or each.parent().toolTip())] == []


def test_the_last_model_comes_back_and_the_last_method_does_not(quick, tmp_path):
    mine = shutil.copytree(BUNDLED_MODELS["lymph-node"], tmp_path / "mine")
    quick.workspace.choose_model(str(mine))
    quick.choose(quick.dock.adapt.methods, "adabn")
    quick.dock.adapt.form.prior.value = 7
    quick.wait()
    state = reopened(quick, quick.state.slide)
    assert (state.model.name, state.click_cells) == ("mine", 4)
    assert (state.method, state.method_settings) == ("auto", {})
    shutil.rmtree(mine)
    assert "Last time's model cannot be loaded" in reopened(quick, quick.state.slide).message
    assert reopened(quick, quick.state.slide).model.name == "colorectal"


def test_damaged_or_earlier_preferences_start_on_auto(quick):
    store = QSettings(QSettings.Format.IniFormat, QSettings.Scope.UserScope, "napari-ttt", "viewer")
    for text in ("{", '{"method": "adabn", "model": "lymph-node"}'):
        store.setValue("preferences", text)
        assert reopened(quick, quick.state.slide).method == "auto"


def test_no_tab_is_wider_than_the_narrowest_dock(quick):
    quick.shift_click(380, 350)
    quick.wait()
    tabs = quick.dock.tabs
    for index in range(tabs.count()):
        tabs.setCurrentIndex(index)
        quick.qtbot.wait(50)
        assert tabs.widget(index).widget().minimumSizeHint().width() <= quick.dock.minimumWidth(), tabs.tabText(index)
