"""Uses the workspace with no window: actions in, and the state out."""

import numpy as np
from support import FORMAT_1

from napari_ttt.analysis.colours import class_colours
from napari_ttt.viewer.scene import paint, scene_for
from napari_ttt.viewer.state import Topic
from napari_ttt.viewer.workspace import Workspace

SMALL_MODEL = str(FORMAT_1 / "trained")


class Desk(Workspace):
    def __init__(self, qtbot):
        super().__init__()
        self.qtbot = qtbot

    def wait(self):
        """Returns the state once no job is left."""
        self.qtbot.waitUntil(lambda: not self.jobs.running, timeout=120_000)
        return self.state

    def settle(self):
        """The same, where nothing may have gone wrong."""
        state = self.wait()
        assert not state.is_error, state.message
        assert not state.failures
        return state

    def begin(self, slide_path, model):
        self.models.choose(str(model))
        self.slides.open(slide_path)
        return self.settle()

    def click(self, x, y):
        self.regions.click(x, y)
        return self.settle().result


def make_clicks_cheap(workspace):
    """16 patches, a method that takes one pass, and three context sizes."""
    workspace.regions.set_click_size(4)
    workspace.regions.choose_method("adabn")
    workspace.regions.set_border(workspace.state.model.config.patch_size_pixels - 4, "black")
    workspace.maps.show(topic=Topic.ADAPT)


def at_cells(image, patches):
    """A map's pixels at some patches, or at a segmenter's cells in them."""
    return image[tuple(patches.painted_cells.T)]


def painted(state, pane=0):
    scene = scene_for(state)
    return paint(scene, scene.panes[pane], state)


def assert_paints(state, prediction):
    expected = class_colours(len(prediction.classes))[prediction.labels]
    np.testing.assert_array_equal(at_cells(painted(state), prediction.patches)[:, :3], expected)
