import pytest
from desk import Desk
from driver import Driver
from qtpy.QtCore import QSettings
from qtpy.QtWidgets import QFileDialog
from support import write_slide

from napari_ttt.viewer.plugin import plugin_for


@pytest.fixture(autouse=True)
def own_preferences(tmp_path_factory, monkeypatch):
    folder = str(tmp_path_factory.mktemp("preferences"))
    monkeypatch.setenv("XDG_CONFIG_HOME", folder)  # for the tests that start a process
    monkeypatch.setenv("XDG_DATA_HOME", folder)
    QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, folder)


@pytest.fixture
def new_desk(qtbot):
    """Makes workspaces with no window. They share the user's saved work, as windows do."""
    made = []

    def make():
        made.append(Desk(qtbot))
        return made[-1]

    yield make
    for desk in made:
        desk.close()


@pytest.fixture
def desk(new_desk):
    return new_desk()


@pytest.fixture
def window(make_napari_viewer, qtbot):
    """A real window, with the dock opened through the manifest."""
    viewer = make_napari_viewer(show=True)
    viewer.window.resize(1366, 768)
    _, dock = viewer.window.add_plugin_dock_widget("napari-ttt", "All docks")
    qtbot.wait(100)
    workspace = plugin_for(viewer).workspace
    yield Driver(viewer, dock, qtbot)
    workspace.cancel()


@pytest.fixture
def quick(window, tmp_path, nest):
    """The window on a small slide, mapped by the faster model."""
    window.workspace.choose_model("lymph-node")
    window.viewer.open(write_slide(tmp_path / "small.tiff", nest.read(200, 700, 760, 700)), plugin="napari-ttt")
    window.state.click_cells = 4
    window.wait()
    return window


@pytest.fixture
def clicked(quick):
    quick.choose(quick.dock.adapt.methods, "adabn")
    quick.shift_click(380, 350)
    quick.wait()
    return quick


@pytest.fixture
def answer(monkeypatch):
    """What the next file dialog gives."""

    def use(*paths):
        for name, value in {
            "getExistingDirectory": str(paths[0]),
            "getOpenFileName": (str(paths[0]), ""),
            "getSaveFileName": (str(paths[0]), ""),
            "getOpenFileNames": ([*map(str, paths)], ""),
        }.items():
            monkeypatch.setattr(QFileDialog, name, lambda *_, value=value: value)

    return use
