"""What became of each slide of a cohort."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from napari_ttt.records import Record
from napari_ttt.slides.cohort import PassedOver


@dataclass(frozen=True)
class SlideOutcome:
    """What became of one slide or scene.

    Attributes
    ----------
    name : str
        The file's name, with the scene where it has several.
    path : Path
        The slide.
    folder : Path
        Where its results are, or would have been.
    status : str
        "done" or "failed".
    message : str
        What was found, or what went wrong and the way out.
    figures : dict
        Its columns of the summary. A slide that failed has none.
    was_already_done : bool
        Whether an earlier run had left nothing to do.
    """

    name: str
    path: Path
    folder: Path
    status: Literal["done", "failed"]
    message: str
    figures: Record = field(default_factory=dict)
    was_already_done: bool = False


@dataclass(frozen=True)
class CohortOutcome:
    """What became of a cohort.

    Attributes
    ----------
    slides, done, failed : list of SlideOutcome
        All of them, or those of one status, in the order given.
    passed_over : list of (path, reason)
        What a folder held that was not run, such as thumbnails.
    summary : Path
        The table with a row for each slide, which has those of earlier runs too.
    ranking : Path or None
        After `shift`, the table that ranks every slide in the folder.
    most_shifted_first : list of str
        After `shift`, the names of the slides there that share this run's model, reference and layer.
    """

    slides: list[SlideOutcome]
    passed_over: list[PassedOver]
    summary: Path
    ranking: Path | None = None
    most_shifted_first: list[str] = field(default_factory=list)

    @property
    def done(self) -> list[SlideOutcome]:
        return [slide for slide in self.slides if slide.status == "done"]

    @property
    def failed(self) -> list[SlideOutcome]:
        return [slide for slide in self.slides if slide.status == "failed"]
