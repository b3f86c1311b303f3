"""napari-ttt predict, which loads its model anew for each run."""

import shutil
from pathlib import Path

from timing import main

from napari_ttt import cli


def run(job, slide, out, precision, adapt=None):
    model, adapting = (Path(job.model, "ours"), ["--adapt", adapt]) if adapt else (job.model, [])
    options = ["--model", model, "--out", out, "--stride", job.stride, "--precision", precision, *adapting]
    assert cli.main(["predict", *map(str, [slide, *options])]) == 0
    (table,) = out.glob("*/predictions.csv")
    shutil.copytree(table.parent, Path(job.result).with_suffix(""), dirs_exist_ok=True)
    return len(table.read_text().splitlines()) - 1


main(run, {})
