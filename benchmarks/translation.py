"""Purple → pink on PCam: accuracy, DSM and PixelCNN distance, for four methods and along a translator's training.

Usage: napari-ttt cyclegan --source DATA/pcam/pink/train --target DATA/pcam/purple/train --mpp 0.97 --out TRANSLATOR
       python benchmarks/translation.py DATA TRANSLATOR
"""

import sys
from pathlib import Path

import numpy as np
from markdown_table import table
from scipy.stats import pearsonr, spearmanr

import napari_ttt as ttt
from napari_ttt.adaptation.api import apply_method, configure
from napari_ttt.adaptation.method import Target
from napari_ttt.data.labelled import read_labelled
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.progress import silent
from napari_ttt.shift.likelihood import likelihood_of, recoloured_for
from napari_ttt.shift.measure import measure_patches
from napari_ttt.shift.reference import profile_reference
from napari_ttt.training.scoring import score

HEADER = ["", "Balanced accuracy, %", "DSM", "PixelCNN distance", "Shift ratio"]


def measured(data, method=None, **settings):
    target = Target(model, [data.patches], runtime, 0, silent)
    adapted = apply_method(configure(method, settings), target) if method else model
    shift = measure_patches(data.patches, adapted, runtime, profile_reference(model))
    likelihood = likelihood_of(recoloured_for(adapted, data.patches), model.pixelcnn, runtime)
    return 100 * score(adapted, data, runtime).balanced_accuracy, shift.score, likelihood.score, shift.ratio


def show(title, rows):
    table(title, HEADER, [[name, *(f"{value:.3g}" for value in values)] for name, values in rows.items()])


folder, translator = map(Path, sys.argv[1:])
model, runtime = ttt.load_model("lymph-node"), choose_runtime()
pink, purple = (read_labelled(folder / f"pcam/{stain}/valid", model.classes) for stain in ("pink", "purple"))
methods = {"Pink": measured(pink), "Pink, cyclegan": measured(pink, "cyclegan", translator=translator)}
methods |= {name or "Untranslated": measured(purple, name) for name in (None, "macenko", "auto")}
show("Methods", {**methods, "cyclegan": measured(purple, "cyclegan", translator=translator)})
snapshots = {
    each.name: measured(purple, "cyclegan", translator=each) for each in sorted(translator.glob("snapshots/*"))
}
show("Snapshots", snapshots)
accuracy, *scores = np.transpose(list(snapshots.values()))
rows = [
    [name, *("{:.2f} (p = {:.2g})".format(*each(accuracy, values)) for each in (pearsonr, spearmanr))]
    for name, values in zip(HEADER[2:], scores, strict=True)
]
table("With the accuracy, across the snapshots", ["", "Pearson", "Spearman"], rows)
