"""Running the commands on small cohorts, in the working folder."""

import csv
from pathlib import Path

from support import write_slide

from napari_ttt.cli import main


def small_slide(nest, path, left=0, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return write_slide(Path(path), nest.read(left, 600, 600, 500), **options)


def run(*arguments, command="predict", out="out"):
    return main([command, "--model", "lymph-node", "--stride", "64", "--out", out, *map(str, arguments)])


def summary_rows(out="out", command="predict"):
    with Path(out, f"{command}-summary.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))
