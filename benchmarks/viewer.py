"""Viewing a 100,000 × 100,000 slide beside napari-wsi, and clicking on it. WORK is that of versus.py.

Usage: xvfb-run -a -s '-screen 0 1920x1080x24' python benchmarks/viewer.py DATA WORK
"""

import json
import os
import subprocess
import sys
import tempfile

from environments import PEERS, python_for
from markdown_table import table
from standard_models import standard_model
from versus import DATA, HUGE, MAIN, TOOLS, WORK, peer_rate, slide_for


def toured(plugin, *model, is_async=False):
    python = sys.executable if plugin == "napari-ttt" else python_for(plugin, WORK)
    # napari would save the setting among the user's own.
    variables = {
        **os.environ,
        "NAPARI_ASYNC": str(int(is_async)),
        "XDG_CONFIG_HOME": str(WORK / "preferences"),
        "NAPARI_CONFIG": str(WORK / f"napari-{is_async}.yaml"),
    }
    command = [python, PEERS / "tour.py", plugin, slide_for(HUGE), *model]
    with tempfile.TemporaryDirectory() as saved_work:  # no run starts with another's regions
        output = subprocess.check_output(command, env=variables | {"XDG_DATA_HOME": saved_work})
    found = json.loads(output.splitlines()[-1])
    print(plugin, found, file=sys.stderr, flush=True)
    return found


def main():
    runs = {
        f"{plugin}{', async' * is_async}": toured(plugin, is_async=is_async)
        for is_async in (False, True)
        for plugin in ("napari-wsi", "napari-ttt")
    }
    assert not runs["napari-ttt"]["loaded_torch"]
    clicks = []
    for name in ("224-40x", "96-40x"):
        model = standard_model(MAIN[name].model, DATA, WORK / MAIN[name].model) / "ours"
        runs[f"napari-ttt, mapping {name}"] = found = toured("napari-ttt", model)
        peer = 64 / max(peer_rate(tool, name, MAIN[name]) for tool in TOOLS)
        seconds = (found["first_patches_s"], found["first_click_s"], found["click_s"], peer)
        clicks.append([name, *(f"{each:.2f}" for each in seconds), found["adapted"]])
    columns = ("open_ms", "stall_ms", "pan_ms", "peak_mb")
    table("Viewing", ["", *columns], [[name, *(f"{run[key]:,.0f}" for key in columns)] for name, run in runs.items()])
    table("Seconds", ["", "First patches", "First click", "Later clicks", "Fastest peer's 64", "Adapted"], clicks)


if __name__ == "__main__":
    main()
