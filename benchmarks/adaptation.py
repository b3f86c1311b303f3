"""`auto` against the published methods, on the reporting half of data that the models never saw.

Usage: python benchmarks/adaptation.py DATA OUT
"""

import sys
import time
from pathlib import Path

import foreign_models
import numpy as np
from adaptation_data import UNSHIFTED, Plan, bundled_models, labelled_sets, run_plans
from markdown_table import table

from napari_ttt.data.labelled import read_labelled
from napari_ttt.evaluation.assembly import MIXES
from napari_ttt.evaluation.plots import plot_gains, plot_step_sizes
from napari_ttt.evaluation.results import condition_rows, gain_text, write_conditions
from napari_ttt.evaluation.scores import Estimate, mean_estimate, score_conditions
from napari_ttt.evaluation.trials import step_size_method
from napari_ttt.inference.runtime import choose_runtime

REPEATS = {"pink": 4, "purple": 4, "kather": 2}
EVERYWHERE = Plan(sizes=(16, 64, 256))
SUBSET = Plan(repeats=1, conditions=(UNSHIFTED, ("purple", "none"), ("pink", "noise")))
STEP_SIZES = (1e-4, 1e-3, 1e-2, 1e-1)
SCOPES = ("scope=region", "scope=slide")
# The settings are the best of tune_rivals.py. Plain AdaBN is here as published.
CHEAP = (
    "adabn:",
    "adabn:layers=10,prior=32,",
    "adabn:prior=64,",
    "tent:step_size=1e-4,",
    "histogram:",
    "reinhard:",
    "macenko:",
)
PLANS = {
    "auto": EVERYWHERE,
    "auto:scope=region": Plan(),
    **{f"{rival}{scope}": Plan() for rival in CHEAP for scope in SCOPES},
    **{f"ttt++:steps=3,batch_size=32,{scope}": SUBSET for scope in SCOPES},
    **{step_size_method(size): SUBSET for size in STEP_SIZES},
    "ttt-simclr:scope=slide": SUBSET,
    "memo:views=8": SUBSET,
}


def where(cells, **wanted):
    def fits(cell):
        fields = {**cell._asdict(), "shifted": cell[:2] != UNSHIFTED, "condition": cell[:2]}
        return all(fields[name] == value for name, value in wanted.items())

    return [scores for cell, scores in cells.items() if fits(cell)]


def report_harm(name, trials):
    cells, rows = score_conditions(trials), []
    for shifted in (False, True):
        members = [trial for trial in trials if (trial.condition[:2] != UNSHIFTED) == shifted]
        gains = [mean_estimate(where(cells, shifted=shifted, mix=mix)) for mix in MIXES]
        gains.append(mean_estimate(where(cells, shifted=shifted), "minority_recall"))
        declined = np.mean([bool(trial.unadapted) for trial in members])
        rows.append(["Shifted" if shifted else "Unshifted", *map(gain_text, gains), f"{declined:.0%}"])
    table(f"No harm: {name}", ["", *MIXES, "Minority recall", "Declined"], rows)
    harmed = [(cell, scores["accuracy"]) for cell, scores in cells.items() if scores["accuracy"].interval[1] < -0.01]
    print(f"\n{len(harmed)} of {len(cells)} cells have an interval wholly below −1 point.")
    for cell, estimate in harmed:
        print(f"- {cell}: {gain_text(estimate)}")


def report_rivals(trials, scored):
    rows = []
    for name, cells in scored.items():
        regions = {trial.region for trial in trials[name]}
        conditions = {cell[:2] for cell in cells}
        ours = score_conditions(
            each for each in trials["auto"] if each.region in regions and each.condition[:2] in conditions
        )
        theirs, auto = (mean_estimate(where(each, shifted=True)) for each in (cells, ours))
        gains = [mean_estimate(where(cells, shifted=True, mix=mix)) for mix in MIXES]
        lead = Estimate(theirs.after, auto.after)
        rows.append([f"`{name}`", *(f"{100 * each.gain:+.1f}" for each in (*gains, theirs)), gain_text(lead)])
    table("Shifted cells", ["", *MIXES, "All", "auto's lead on the same regions"], rows)


def report_conditions(scored):
    rows = []
    rivals = {name: cells for name, cells in scored.items() if PLANS[name] == Plan() and not name.startswith("auto")}
    for condition in dict.fromkeys(cell[:2] for cell in scored["auto"]):
        chosen = {"condition": condition, "mix": "balanced", "size": 64}
        ours = mean_estimate(where(scored["auto"], **chosen))
        gain, best = max((mean_estimate(where(cells, **chosen)).gain, name) for name, cells in rivals.items())
        aurocs = mean_estimate(where(scored["auto"], **chosen), "auroc")
        numbers = (f"{100 * ours.before[0]:.1f}", gain_text(ours), f"{aurocs.before[0]:.3f} → {aurocs.after[0]:.3f}")
        rows.append([", ".join(condition), *numbers, f"{100 * gain:+.1f} `{best}`"])
    table("Balanced regions of 64", ["", "Unadapted", "auto", "auto's AUROC", "Best rival, with hindsight"], rows)


def main(data, out):
    start, runtime, sets = time.monotonic(), choose_runtime(), labelled_sets(data, "report")
    out.mkdir(parents=True)
    trials = run_plans(PLANS, bundled_models(), sets, REPEATS, runtime)
    scored = {name: score_conditions(members) for name, members in trials.items()}
    write_conditions(out / "cells.csv", condition_rows(trials, scored))
    shifted = {
        name: {cell: scores for cell, scores in cells.items() if cell[:2] != UNSHIFTED}
        for name, cells in scored.items()
    }
    plot_gains(out / "gains.png", trials, shifted)
    plot_step_sizes(out / "step-sizes.png", trials, scored, STEP_SIZES)
    report_harm("bundled models", trials["auto"])
    report_rivals(trials, scored)
    report_conditions(scored)
    sys.stdout.flush()

    pink = read_labelled(data / "pcam/pink/train")
    for build in (foreign_models.resnet50_without_profile, foreign_models.dinov2_with_profile):
        models = dict.fromkeys(("pink", "purple"), build(pink, runtime))
        members = run_plans({"auto": EVERYWHERE}, models, sets, dict.fromkeys(models, 2), runtime)["auto"]
        report_harm(build.__name__, members)
        unshifted = mean_estimate(where(score_conditions(members), shifted=False))
        print(f"Unadapted accuracy with no shift: {unshifted.before[0]:.1%}")
    print(f"\n{runtime}: {(time.monotonic() - start) / 60:.0f} minutes")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
