"""The napari-ttt command."""

import importlib
import io
import keyword
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from napari_ttt.errors import Error, on_command_line
from napari_ttt.files import explaining_unusable_paths

COMMANDS = {
    "predict": "write each slide's class map",
    "adapt": "make one frozen model, adapted to these slides",
    "shift": "rank slides by how far they are from the training data, or from other tissue",
    "context": "classify patches with less and less of their surroundings",
    "report": "write a page with each slide's map, shift, adaptation and context",
    "import": "make a model folder from another tool's classifier",
    "train": "train a model that can adapt, from labelled patches or annotated slides",
    "profile": "give a model a profile and a self-supervised head, from tissue with or without labels",
    "pixelcnn": "train a PixelCNN on unlabelled tissue, with no classifier",
    "cyclegan": "train a translator between two stains, from unlabelled tissue of each",
    "evaluate": "compare adaptation methods on labelled patches",
}


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    name = arguments.pop(0) if arguments and arguments[0] in COMMANDS else "view"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Windows redirects in a code page that lacks some names' letters
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # a garbled file gets our one sentence
    try:
        # Only the chosen command is imported: the viewer must not wait for torch, nor the others need Qt.
        command = importlib.import_module(f"napari_ttt.cli.{name}{'_' * keyword.iskeyword(name)}")
        with _speaking_on_the_terminal(), explaining_unusable_paths():
            return command.run(arguments)
    except Error as error:
        print(f"napari-ttt: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("napari-ttt: Cancelled.", file=sys.stderr)
        return 130


@contextmanager
def _speaking_on_the_terminal() -> Iterator[None]:
    """The library's notes are printed, and its errors name options as they are typed."""
    log = logging.getLogger("napari_ttt")
    level = log.level
    handler = _StandardErrorHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    token = on_command_line.set(True)
    try:
        yield
    finally:
        on_command_line.reset(token)
        log.setLevel(level)
        log.removeHandler(handler)


class _StandardErrorHandler(logging.Handler):
    """It looks up the stream for each line, since a progress bar replaces it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)
