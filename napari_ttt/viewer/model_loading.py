"""The job that loads a model, and with it torch."""

from collections.abc import Callable
from typing import Any

import napari_ttt as ttt
from napari_ttt.errors import Error
from napari_ttt.viewer.jobs import Job

# Asks the user for a model's facts, given what is wrong with them and those that are known.
Ask = Callable[[str, dict[str, Any]], None]


def load_model(
    job: Job,
    source: str,
    where: tuple[str | None, str | None],
    facts: dict[str, Any] | None,
    loaded: Callable[..., None],
    ask: Ask | None,
    offline: bool,
) -> None:
    """`where` is the device and the precision."""
    import napari_ttt.adaptation.methods  # noqa: F401  (the Adapt dock lists them, and must not wait)
    from napari_ttt.inference.runtime import choose_runtime
    from napari_ttt.models.foreign.description import IncompleteDescription
    from napari_ttt.models.hub import from_cache_only

    runtime = choose_runtime(*where)
    try:
        with from_cache_only(offline):
            job.post(loaded, ttt.load_model(source, progress=job.progress, **facts or {}), runtime)
    except Error as error:
        if ask and isinstance(error, IncompleteDescription):
            job.post(ask, f"{error.cause}.", dict(error.known))
        elif ask and facts != {}:  # {} is a source that the user has just chosen, and has said nothing of
            job.post(ask, str(error), facts)
        else:
            raise
