"""The benchmark's data sets, and running contenders on them."""

import sys
import time
from collections import defaultdict
from dataclasses import dataclass

import napari_ttt as ttt
from napari_ttt.data.labelled import read_labelled
from napari_ttt.data.split import take_half
from napari_ttt.evaluation.assembly import assemble
from napari_ttt.evaluation.settings import AS_IS, SHIFTS
from napari_ttt.evaluation.trials import Bench, parse_method

UNSHIFTED = ("pink", AS_IS)


@dataclass(frozen=True)
class Plan:
    """Where a contender runs."""

    sizes: tuple = (64,)
    repeats: int | None = None  # the first few, or all
    conditions: tuple | None = None  # (data, shift) pairs, or all


def labelled_sets(folder, half):
    kather = read_labelled(folder / "kather2016/labels.csv")
    sets = {stain: read_labelled(folder / "pcam" / stain / "valid") for stain in ("pink", "purple")}
    sets["kather"] = kather.subset(kather.on_slides(["05", "10"]))
    return {name: take_half(data, half) for name, data in sets.items()}


def bundled_models():
    lymph_node = ttt.load_model("lymph-node")
    return {"pink": lymph_node, "purple": lymph_node, "kather": ttt.load_model("colorectal")}


def run_plans(plans, models, sets, repeats, runtime):
    """Trials by contender. `models` and `repeats` are by data set."""
    trials = defaultdict(list)
    for name, model in models.items():
        slides = assemble(sets[name], (16, 64, 256), repeats[name], seed=0)
        for shift in (AS_IS,) if name == "purple" else SHIFTS:
            due = {key: plan for key, plan in plans.items() if not plan.conditions or (name, shift) in plan.conditions}
            bench = Bench(name, model, sets[name], slides, shift, runtime, seed=0) if due else None
            for contender, plan in due.items():
                start = time.monotonic()
                trials[contender] += bench.run(parse_method(contender), plan.sizes, plan.repeats)
                print(f"{model.name}, {name}, {shift}, {contender}: {time.monotonic() - start:.0f} s", file=sys.stderr)
    return trials
