"""The weights held and the peak memory of a ViT: load, predict, adapt with reinhard, and predict again.

python benchmarks/memory.py WORK [--encoder vit_base_patch16_224] [--pretrained] [--precision bf16]

The model folder is made once in WORK. It uses only public names and commands, so any release can be measured.
"""

import argparse
import gc
import resource
import subprocess
import sys
from collections import Counter
from pathlib import Path

import torch

import napari_ttt as ttt
from napari_ttt.sample_data import SAMPLE_SLIDES

SLIDE = SAMPLE_SLIDES["hgsc-nest"]
REGION = ttt.Region.box(0, 0, 896, 896)  # 16 patches


def make_folder(folder, encoder, is_pretrained):
    """In other processes, so that their peak is not this one's."""
    weights = folder.with_suffix(".pt")
    plain = folder.with_suffix(".plain")
    save = (
        "import timm, torch; torch.manual_seed(0); torch.save(timm.create_model("
        f"{encoder!r}, {is_pretrained}, num_classes=2, img_size=224).state_dict(), {str(weights)!r})"
    )
    description = ["--classes=a,b", "--patch-px=224", "--mpp=0.5"]
    description += ["--mean=0.485,0.456,0.406", "--std=0.229,0.224,0.225"]
    for arguments in (
        ["-c", save],
        ["-m", "napari_ttt", "import", weights, "--architecture", encoder, *description, "--out", plain],
        ["-m", "napari_ttt", "profile", SLIDE, "--model", plain, "--task", "none", "--out", folder],
    ):
        subprocess.run([sys.executable, *map(str, arguments)], check=True)


def bytes_held():
    """The bytes of all living tensors by number type, with each storage counted once."""
    storages = {}
    for each in gc.get_objects():
        if issubclass(type(each), torch.Tensor) and each.is_floating_point():
            if each.is_mkldnn:
                storages[id(each)] = each.dtype, each.numel() * each.itemsize
            else:
                storages[each.untyped_storage().data_ptr()] = each.dtype, each.untyped_storage().nbytes()
    totals = Counter()
    for dtype, size in storages.values():
        totals[dtype] += size
    return totals


def report(stage, weight_bytes, precision=""):
    held = bytes_held()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    cells = [f"{held[dtype] / 1e6:.0f}" for dtype in (torch.float32, torch.bfloat16)]
    print(f"| {stage} | {precision} | {' | '.join(cells)} | {held.total() / weight_bytes:.2f}× | {peak / 1e6:.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--encoder", default="vit_base_patch16_224")
    parser.add_argument("--pretrained", action="store_true")
    parser.add_argument("--precision")
    options = parser.parse_args()
    folder = options.work / options.encoder.replace(".", "-")
    if not folder.exists():
        options.work.mkdir(parents=True, exist_ok=True)
        make_folder(folder, options.encoder, options.pretrained)

    runtime = {"device": "cpu", "precision": options.precision}
    slide = ttt.open_slide(SLIDE)
    print("| After | Ran in | fp32 MB | bf16 MB | Of the weights | Peak RSS MB |\n|---|---|---|---|---|---|")
    model = ttt.load_model(folder)
    weight_bytes = sum(weights.nbytes for weights in model.network.parameters())
    report("loading", weight_bytes)
    precision = ttt.predict(slide, model, REGION, **runtime).provenance["class_map_precision"]
    report("predicting", weight_bytes, precision)
    adapted = ttt.adapt(slide, model, REGION, "reinhard", **runtime)
    report("adapting", weight_bytes)
    precision = ttt.predict(slide, adapted, REGION, **runtime).provenance["class_map_precision"]
    report("predicting again", weight_bytes, precision)
    del model, adapted
    report("dropping both", weight_bytes)


if __name__ == "__main__":
    main()
