import threading
import time

import pytest
from desk import Desk, make_clicks_cheap
from driver import Driver
from qtpy.QtCore import QSettings
from qtpy.QtWidgets import QFileDialog
from support import write_slide

from napari_ttt.inference.engine import Engine
from napari_ttt.progress import Occasionally
from napari_ttt.viewer.plugin import plugin_for
from napari_ttt.viewer.workspace.jobs import Job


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
def small(tmp_path, nest):
    """The path of a slide of 90 patches, in which `lymph-node` finds both its classes."""
    return write_slide(tmp_path / "small.tiff", nest.read(200, 700, 760, 700))


@pytest.fixture
def mapped(desk, small):
    """A workspace on the small slide, with no window."""
    desk.begin(small, "lymph-node")
    make_clicks_cheap(desk)
    return desk


@pytest.fixture
def stranger(new_desk, tmp_path_factory, monkeypatch):
    """Makes another user's workspace, to which work can come only from exported files."""

    def make():
        monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("stranger")))
        return new_desk()

    return make


@pytest.fixture
def quick(window, small):
    """The window on the small slide."""
    window.workspace.models.choose("lymph-node")
    window.viewer.open(small, plugin="napari-ttt")
    window.wait()
    make_clicks_cheap(window.workspace)
    return window


@pytest.fixture
def clicked(quick):
    quick.shift_click(380, 350)
    quick.wait()
    return quick


@pytest.fixture
def classified(monkeypatch):
    """The size of each batch of patches that reaches a model."""
    sizes = []
    run = Engine.run

    def counting(engine, pixels, *more, **named):
        sizes.append(len(pixels))
        return run(engine, pixels, *more, **named)

    monkeypatch.setattr(Engine, "run", counting)
    return sizes


@pytest.fixture
def stall(monkeypatch):
    """Holds the next job whose progress meets a condition, until it is cancelled. Gives an event that says so."""
    report = Job.progress
    monkeypatch.setattr(Occasionally, "__call__", lambda self: self._action())  # all that is done gets delivered

    def when(condition):
        is_held = threading.Event()

        def progress(job, update):
            if not is_held.is_set() and condition(update):
                is_held.set()
                while not job.is_cancelled:
                    time.sleep(0.01)
            report(job, update)

        monkeypatch.setattr(Job, "progress", progress)
        return is_held

    return when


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
