"""Progress on the terminal."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as rich_progress
from rich.console import Console

from napari_ttt.progress import Progress, ProgressUpdate


@contextmanager
def progress_bar() -> Iterator[Progress]:
    console = Console(stderr=True)
    columns = (*rich_progress.Progress.get_default_columns(), rich_progress.TextColumn("{task.fields[loss]}"))
    with rich_progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Starting", total=None, loss="")

        def show(step: ProgressUpdate) -> None:
            loss = "" if step.loss is None else f"loss {step.loss:.3f}"
            if bar.tasks[0].description != step.stage:
                bar.reset(task, description=step.stage, loss=loss)
            bar.update(task, completed=step.done, total=step.total, loss=loss)
            if bar.disable and loss and step.done % 100 == 0:  # a log file gets lines instead of a bar
                console.print(f"{step.stage} {step.done}/{step.total}, {loss}", highlight=False)

        yield show
