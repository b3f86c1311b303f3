"""Uses the workspace with no window: actions in, and the state out."""

from napari_ttt.viewer.workspace import Workspace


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
