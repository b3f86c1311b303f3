"""What each tool's timing script shares. It runs in that tool's environment, and is given a job as JSON."""

import json
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path
from types import SimpleNamespace

CORES = os.cpu_count()


def peak_mb():
    """getrusage would count the parent's memory too."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def stock_model(job):
    import safetensors.torch
    import timm

    module = timm.create_model(job.config["architecture"], num_classes=job.config["num_classes"])
    module.load_state_dict(safetensors.torch.load_file(Path(job.model, "model.safetensors")))
    return module.eval()


def normalisation(job):
    return job.config["transform"][-1]["arguments"]


def main(run, choices):
    """`run(job, slide, out, **settings)` goes from the path to written results, and returns how many patches it did.

    Without settings in the job, each of the choices is changed in turn on the practice slide, and kept if it is faster.
    """
    job = SimpleNamespace(**json.loads(sys.argv[1]))
    job.config = json.loads(Path(job.model, "config.json").read_text())

    def timed(slide, settings):
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            try:
                count = run(job, Path(slide), Path(folder, "out"), **settings)
            except Exception:
                traceback.print_exc()
                count = 0
            found = {"rate": count / (time.perf_counter() - start), "patches": count, "settings": settings}
            print("Timed", found, file=sys.stderr, flush=True)
            return found

    def warm(slide, settings):
        timed(job.warm_up, settings)  # imports and compilation are not counted
        return timed(slide, settings)

    settings = job.settings
    if settings is None:
        best = warm(job.practice, {name: values[0] for name, values in choices.items()})
        for name, value in ((name, value) for name, values in choices.items() for value in values[1:]):
            best = max(best, warm(job.practice, {**best["settings"], name: value}), key=lambda each: each["rate"])
        settings = best["settings"]
    found = {**warm(job.slide, settings), "peak_mb": peak_mb()}
    Path(job.result).write_text(json.dumps(found))
