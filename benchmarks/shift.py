"""The verdict's false alarms and detections, how scores track the accuracy lost, the shift map, and the DSM's speed.

Usage: python benchmarks/shift.py DATA
"""

import sys
import timeit
from pathlib import Path

import numpy as np
import torch
from adaptation_data import bundled_models, labelled_sets
from markdown_table import table
from scipy.stats import mannwhitneyu, wasserstein_distance

from napari_ttt.data.labelled import read_labelled
from napari_ttt.data.patches import LoadedPatches
from napari_ttt.data.reading import load_pixels
from napari_ttt.data.split import balanced_sample, choose_validation
from napari_ttt.evaluation.assembly import assemble
from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.models.reference import FeatureSample
from napari_ttt.shift.dsm import wasserstein_per_filter
from napari_ttt.shift.likelihood import likelihood_of
from napari_ttt.shift.maps import Novelty
from napari_ttt.shift.measure import compare
from napari_ttt.shift.reference import profile_reference
from napari_ttt.tasks.shifts import SIMULATED_SHIFTS, blur, simulate

SIZES = (8, 16, 64, 256)
SEVERITIES = (0.5, 1, 1.5, 2)
REPEATS = {"pink": 8, "purple": 8, "kather held-out regions": 3, "kather unseen slides": 3}
SCORES = ("Raw DSM", "Adjusted DSM", "Shift ratio", "PixelCNN")


def held_out_sets(data):
    """Each with its model. None was used to calibrate the verdict or to choose a score."""
    models, sets = bundled_models(), labelled_sets(data, "report")
    kather = read_labelled(data / "kather2016/labels.csv")
    training = kather.subset(~kather.on_slides(["05", "10"]))
    return {
        "pink": (models["pink"], sets["pink"]),
        "purple": (models["purple"], sets["purple"]),
        "kather held-out regions": (models["kather"], training.subset(choose_validation(training, 0.2, seed=0))),
        "kather unseen slides": (models["kather"], sets["kather"]),
    }


def count_verdicts(sets, runtime):
    rows = []
    for name, (model, data) in sets.items():
        outputs = engine_for(model.network, runtime).classify(data.patches, model.network.layers)
        regions = [region for slide in assemble(data, SIZES, REPEATS[name], seed=0) for region in slide.regions]
        parts = (outputs.take(region.patches) for region in regions)
        shifts = [
            compare(FeatureSample(part.features, part.strata, len(part.strata)), profile_reference(model), model)
            for part in parts
        ]
        verdicts = np.array([shift.verdict for shift in shifts])
        sizes, mixes = np.array([len(each.patches) for each in regions]), np.array([each.mix for each in regions])
        groups = [sizes > 0, *(sizes == size for size in SIZES), mixes == "one-class"]
        cells = [f"{np.mean(verdicts[each] != 'none'):.1%} of {each.sum()}" if each.any() else "–" for each in groups]
        rows.append([name, *cells, f"{np.mean(verdicts == 'strong'):.1%}"])
    table("Regions called shifted", ["", "All", *SIZES, "One class", "Strong"], rows)


def track_accuracy(sets, runtime):
    correlations, errors = [], []
    for name in ("pink", "kather held-out regions"):
        model, data = sets[name]
        data = data.subset(balanced_sample(data.labels, 512 // len(np.unique(data.labels)), seed=0))
        pixels = load_pixels(data.patches, runtime.device)

        def examine(patches, model=model, labels=data.labels):
            outputs = engine_for(model.network, runtime).classify(patches, model.network.layers)
            sample = FeatureSample(outputs.features, outputs.strata, len(patches))
            shift, likelihood = (
                compare(sample, profile_reference(model), model),
                likelihood_of(patches, model.pixelcnn, runtime),
            )
            accuracy = np.mean(outputs.probabilities.argmax(1) == labels)
            return accuracy, shift.score, shift.adjusted_score, shift.ratio, likelihood.score

        conditions = [(shift, severity) for shift in SIMULATED_SHIFTS for severity in SEVERITIES]
        accuracies, *scores = np.array([examine(LoadedPatches(simulate(pixels, *each))) for each in conditions]).T
        lost, kinds = 100 * (examine(LoadedPatches(pixels))[0] - accuracies), np.array(conditions)[:, 0]
        title = f"`{model.name}`, {len(data)} patches"
        correlations.append([title, *(f"{np.corrcoef(score, lost)[0, 1]:.3f}" for score in scores)])
        misses = (np.abs(estimates_for_unseen_kinds(score, lost, kinds) - lost) for score in scores)
        errors.append([title, *(f"{miss.mean():.1f}, {miss.max():.1f}" for miss in misses)])
    table("Pearson r with the accuracy lost", ["", *SCORES], correlations)
    table("Error in points of a line fitted on the other four shifts: mean, worst", ["", *SCORES], errors)


def estimates_for_unseen_kinds(score, lost, kinds):
    estimates = np.empty_like(lost)
    for kind in set(kinds):
        line = np.polyfit(score[kinds != kind], lost[kinds != kind], 1)
        estimates[kinds == kind] = np.polyval(line, score[kinds == kind])
    return estimates


def find_artefacts(sets, runtime):
    rows = []
    for name in ("pink", "kather held-out regions"):
        model, data = sets[name]
        clean = load_pixels(data.patches.subset(data.patches.sample_indices(256, 0)), runtime.device)
        ink = torch.tensor([0.15, 0.55, 0.35], device=runtime.device).view(3, 1, 1)
        faults = {"fold": clean * (clean.roll(1, 0) / 255), "blur": blur(clean, 2, None), "pen": clean * ink}
        novelty, engine = Novelty(profile_reference(model), model.network), engine_for(model.network, runtime)
        usual, *faulty = (
            novelty(engine.classify(LoadedPatches(each.byte()), novelty.layers).features)
            for each in (clean, *faults.values())
        )
        aurocs = (mannwhitneyu(values, usual).statistic / len(usual) ** 2 for values in faulty)
        cells = (f"{np.mean(values > 1):.0%} ({auroc:.2f})" for values, auroc in zip(faulty, aurocs, strict=True))
        rows.append([f"`{model.name}`", f"{np.mean(usual > 1):.0%}", *cells])
    table("Patches above 1 on the shift map (AUROC)", ["", "clean", *faults], rows)


def time_dsm(model):
    source, rows = model.profile.features[model.network.layers[-1]], []
    for count in (64, 1000):
        region = source[np.random.default_rng(0).permutation(len(source))[:count]] + 0.1
        ours, scipys = (
            min(timeit.repeat(work, number=1, repeat=9))
            for work in (
                lambda region=region: wasserstein_per_filter(source, region),
                lambda region=region: [wasserstein_distance(*pair) for pair in zip(source.T, region.T, strict=True)],
            )
        )
        rows.append([count, f"{1000 * ours:.1f}", f"{1000 * scipys:.1f}", f"{scipys / ours:.0f}×"])
    table(f"DSM against {source.shape[0]} patches of {source.shape[1]} filters", ["Patches", "ms", "scipy", ""], rows)


if __name__ == "__main__":
    held_out, chosen = held_out_sets(Path(sys.argv[1])), choose_runtime()
    time_dsm(held_out["pink"][0])
    for benchmark in (find_artefacts, count_verdicts, track_accuracy):
        benchmark(held_out, chosen)
