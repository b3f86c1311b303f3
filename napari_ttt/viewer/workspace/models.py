"""Loading models, and with them torch. Only those in use stay in memory: going back to another loads it again."""

from __future__ import annotations

import gc
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Literal

import napari_ttt as ttt
from napari_ttt.errors import Error
from napari_ttt.viewer.state import KnownModel, Lane, Topic
from napari_ttt.viewer.workspace.core import Core
from napari_ttt.viewer.workspace.jobs import Job
from napari_ttt.viewer.workspace.scheduling import REGION_LANES
from napari_ttt.viewer.workspace.switching import switch_analysis

if TYPE_CHECKING:
    from napari_ttt.inference.runtime import Runtime
    from napari_ttt.models.identity import ModelIdentity
    from napari_ttt.models.model import Model

# Asks the user for a model's facts, given what is wrong with them and those that are known.
Ask = Callable[[str, dict[str, Any]], None]


@dataclass(frozen=True)
class ModelRequest:
    source: str
    facts: dict[str, Any] | None
    offline: bool
    device: str | None
    precision: str | None

    @classmethod
    def of(cls, core: Core, source: str, facts: dict[str, Any] | None = None, *, offline: bool = False) -> ModelRequest:
        """Without `facts`, a model that was loaded before comes as it did then, and downloads nothing."""
        known = core.state.known_models.get(source)
        if facts is None and known:
            return cls(source, known.facts, True, core.device, core.precision)
        return cls(source, facts, offline, core.device, core.precision)

    def load(self, job: Job) -> tuple[Model, Runtime]:
        _import_the_library()
        from napari_ttt.inference.runtime import choose_runtime
        from napari_ttt.models.hub import from_cache_only
        from napari_ttt.models.identity import ModelIdentity

        runtime = choose_runtime(self.device, self.precision)
        with from_cache_only(self.offline):
            model = ttt.load_model(self.source, progress=job.progress, **self.facts or {})
        ModelIdentity.of(model)  # its fingerprints are cached, and take a second for a large one
        return model, runtime


@cache
def _import_the_library() -> None:
    """With torch, and all that the UI thread needs next. Each collection meanwhile would scan all of napari in vain."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        importlib.import_module("napari_ttt.analysis.analysis")
    finally:
        if was_collecting:
            gc.enable()


class ModelActions:
    def __init__(self, core: Core) -> None:
        self._core = core

    def choose(
        self, source: str, facts: dict[str, Any] | None = None, ask: Ask | None = None, *, offline: bool = False
    ) -> None:
        """With `facts`, even none, it is read afresh."""
        core = self._core
        with core.action():
            if facts is None and source == core.state.model_source:
                core.jobs.cancel(Lane.MODEL)
                return
            request = ModelRequest.of(core, source, facts, offline=offline)
            core.jobs.cancel(Lane.RIVAL)
            core.jobs.start(Lane.MODEL, "Loading the model", partial(_load, request, self._use, ask))

    def choose_last_if_none(self) -> None:
        core = self._core

        def forget(problem: str, _: object) -> None:
            core.memory.forget_model()
            core.fail(f"Last time's model cannot be loaded. {problem}")

        if core.state.model is None and Lane.MODEL not in core.jobs.running:
            self.choose(core.memory.last.model, core.memory.last.facts, forget, offline=True)

    def compare_with(self, versus: Literal["adapted"] | None) -> None:
        with self._core.action():
            self._core.jobs.cancel(Lane.RIVAL)
            self._core.change(rival=None)
            self._set_versus(versus)

    def compare_with_model(self, source: str) -> None:
        with self._core.action():
            request = ModelRequest.of(self._core, source)
            self._core.jobs.start(Lane.RIVAL, "Loading the model", partial(_load, request, self._use_as_rival, None))

    def _use(self, request: ModelRequest, model: Model, runtime: Runtime) -> None:
        use_model(self._core, request, model, runtime)
        self._core.say(" ".join(model.notes))
        switch_analysis(self._core)

    def _use_as_rival(self, request: ModelRequest, model: Model, runtime: Runtime) -> None:
        from napari_ttt.models.identity import ModelIdentity

        def use() -> None:
            self._core.change(rival=model)
            self._set_versus(ModelIdentity.of(model))

        _remember(self._core, request, model)
        self._core.jobs.after(Lane.MODEL, use)

    def _set_versus(self, versus: ModelIdentity | Literal["adapted"] | None) -> None:
        core = self._core
        core.change(analysis=core.require_analysis().with_choices(versus=versus), failures={})
        core.change_display(topic=Topic.CONTEXT)
        core.resume(*REGION_LANES)


def use_model(core: Core, request: ModelRequest, model: Model, runtime: Runtime) -> None:
    _remember(core, request, model)
    core.change(model_source=request.source, model=model, rival=None, runtime=runtime)
    core.change_display(probability_of=None, score=None)


def _remember(core: Core, request: ModelRequest, model: Model) -> None:
    known = KnownModel(model.name, model.fingerprint, model.profile_fingerprint, request.facts or None)
    core.change(known_models={**core.state.known_models, request.source: known})


def _load(
    request: ModelRequest, use: Callable[[ModelRequest, Model, Runtime], None], ask: Ask | None, job: Job
) -> None:
    from napari_ttt.models.foreign.description import IncompleteDescription

    try:
        job.post(use, request, *request.load(job))
    except Error as error:
        if ask and isinstance(error, IncompleteDescription):
            job.post(ask, f"{error.cause}.", dict(error.known))
        elif ask and request.facts != {}:  # {} is a source that the user has just chosen, and has said nothing of
            job.post(ask, str(error), request.facts or {})
        else:
            raise
