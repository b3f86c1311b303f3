"""Try each rival's settings on the tuning half. adaptation.py runs the best of each on the other half.

Usage: python benchmarks/tune_rivals.py DATA [METHOD...]
"""

import sys
from pathlib import Path

from adaptation_data import Plan, bundled_models, labelled_sets, run_plans

from napari_ttt.evaluation.scores import by_mix, mean_estimate, score_conditions
from napari_ttt.inference.runtime import choose_runtime

CHEAP = Plan(conditions=(("purple", "none"), ("pink", "blur"), ("pink", "scanner-colour"), ("kather", "pale-stain")))
COSTLY = Plan(conditions=(("purple", "none"),))
GRIDS = {
    "adabn": (CHEAP, ["prior=16", "prior=64", "layers=1", "layers=5", "layers=5,prior=32", "layers=10,prior=32"]),
    "tent": (COSTLY, ["step_size=1e-4", "step_size=1e-3", "step_size=1e-2"]),
    "ttt-simclr": (
        COSTLY,
        [
            "step_size=1e-3",
            "step_size=1e-2",
            "steps=4,step_size=3e-2,trained=norms",
            "steps=4,step_size=1e-2,trained=first-blocks",
            "steps=4,step_size=1e-2,anchor=30",
        ],
    ),
    "ttt++": (COSTLY, ["steps=3,batch_size=32,step_size=1e-3", "steps=3,batch_size=32,step_size=1e-2"]),
    "memo": (COSTLY, ["views=4,step_size=2.5e-4", "views=4,step_size=5e-3"]),
}

chosen = [GRIDS[name] + (name,) for name in sys.argv[2:] or GRIDS]
plans = {f"{name}:{settings}": plan for plan, grid, name in chosen for settings in grid}
models = bundled_models()
trials = run_plans(plans, models, labelled_sets(Path(sys.argv[1]), "tune"), dict.fromkeys(models, 1), choose_runtime())
print("| Points gained | All mixes | Balanced |")
for contender, members in trials.items():
    scores = score_conditions(members)
    overall = mean_estimate(scores.values())
    balanced = mean_estimate(by_mix(scores, "balanced"))
    print(f"| {contender} | {100 * overall.gain:+.1f} | {100 * balanced.gain:+.1f} |")
