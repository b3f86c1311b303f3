"""What the commands on a cohort share: their options, and printing how each slide ended."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import napari_ttt as ttt
from napari_ttt.cli.annotated import add_annotation_options, parse_class_map
from napari_ttt.cli.options import add_slide_options, command_parser
from napari_ttt.cli.progress_bar import progress_bar
from napari_ttt.progress import Progress, ProgressUpdate

if TYPE_CHECKING:
    from napari_ttt.cohort.outcomes import CohortOutcome, SlideOutcome


def cohort_parser(name: str, slides_help: str | None = None) -> ArgumentParser:
    """Each option is stored under the name of its keyword in `run_cohort`, unless `run_and_print` converts it."""
    parser = command_parser(name)
    add_slide_options(parser, slides_help)
    parser.add_argument("--out", type=Path, required=True, help="results go to OUT/<slide>/")
    parser.add_argument("--overwrite", action="store_true", help="replace this command's earlier results")
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--region", nargs=4, type=float, metavar=("X", "Y", "WIDTH", "HEIGHT"), help="in level-0 pixels")
    add_annotation_options(parser, place)
    cluster = parser.add_mutually_exclusive_group()
    cluster.add_argument("--workers", type=int, metavar="N", help="share the slides among N processes on this machine")
    cluster.add_argument("--scheduler", metavar="ADDRESS", help="share them among a dask scheduler's workers")
    return parser


def run_and_print(command: str, options: Namespace) -> int:
    """Return the exit status, which is 1 where any slide failed."""
    with closing(_Terminal()) as terminal:
        outcome = ttt.run_cohort(
            command, progress=terminal.show_progress, on_outcome=terminal.print_outcome, **_keywords(options)
        )
    _print_totals(outcome)
    return 1 if outcome.failed else 0


def _keywords(options: Namespace) -> dict[str, Any]:
    keywords = dict(vars(options))
    keywords["tissue_only"] = not keywords.pop("include_glass")
    keywords["cropped"] = not keywords.pop("no_crop")
    keywords["class_map"] = parse_class_map(options.class_map)
    keywords["region"] = ttt.Region.box(*options.region) if options.region else None
    return keywords


def _print_totals(outcome: "CohortOutcome") -> None:
    if len(outcome.slides) > 1 or outcome.passed_over:
        counts = (
            f"{len(outcome.done):,} of {len(outcome.slides):,} slides are done, and {len(outcome.failed):,} failed."
        )
        passed_over = f" Passed over: {len(outcome.passed_over):,}." if outcome.passed_over else ""
        print(f"{counts}{passed_over} See {outcome.summary}.")
    if len(outcome.most_shifted_first) > 1:
        print(f"Most shifted: {outcome.most_shifted_first[0]}. All are ranked in {outcome.ranking}.")


class _Terminal:
    """The progress bar is taken down for each line, since it would divert standard output to standard error."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._bar: Progress | None = None

    def show_progress(self, update: ProgressUpdate) -> None:
        if self._bar is None:
            self._bar = self._stack.enter_context(progress_bar())
        self._bar(update)

    def print_outcome(self, outcome: "SlideOutcome") -> None:
        self.close()
        if outcome.status == "failed":
            print(f"napari-ttt: {outcome.name}: {outcome.message}", file=sys.stderr)
        else:
            print(f"{outcome.name}: {outcome.message}", flush=True)

    def close(self) -> None:
        self._stack.close()
        self._bar = None
