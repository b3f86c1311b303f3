"""Our probabilities beside WSInfer's and TIAToolbox's, from the same weights.

Usage: python benchmarks/peer_parity.py SLIDE WSINFER_PYTHON TIATOOLBOX_PYTHON
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import safetensors.torch
import timm
import torch
from markdown_table import table

import napari_ttt as ttt
from napari_ttt.data.slide_patches import select_patches
from napari_ttt.zoo import TIATOOLBOX_BACKBONES

PEERS = Path(__file__).parent / "peers"
TCGA = {"mean": (0.7238, 0.5716, 0.6779), "std": (0.1120, 0.1459, 0.1089)}
# Architecture, outputs, patch, µm/px, input and normalisation, after those of the zoo's models.
WSINFER_CASES = (
    ("resnet18", 2, 350, 0.25, 224, TCGA),
    ("resnet18", 1, 175, 0.5, 224, TCGA),
    ("resnet50", 6, 96, 1.0, 96, {"mean": (0, 0, 0), "std": (1, 1, 1)}),
)


def agreement(ours, theirs):
    return f"{np.mean(ours.argmax(1) == theirs.argmax(1)):.1%}", f"{np.abs(ours - theirs).max(1).mean():.5f}"


@torch.no_grad()
def write_zoo_folder(folder, slide, architecture, outputs, patch_px, mpp, input_px, normalisation):
    """ImageNet's weights, with a head along the directions in which this slide's patches differ most."""
    module = timm.create_model(f"{architecture}.a1_in1k", pretrained=True, num_classes=outputs).eval()
    facts = {"classes": list("abcdef")[:outputs], "patch_px": patch_px, "mpp": mpp, "input_px": input_px}
    model = ttt.load_model(module, **facts, **normalisation)
    features = torch.from_numpy(ttt.measure_shift(slide, model, reference=slide).features)
    directions = torch.linalg.svd(features - features.mean(0), full_matrices=False).Vh[:outputs]
    module.fc.weight.copy_(4 * directions / (features @ directions.T).std(0)[:, None])
    module.fc.bias.copy_(-module.fc.weight @ features.mean(0))
    steps = [
        {"name": "Resize", "arguments": {"size": input_px}},
        {"name": "ToTensor"},
        {"name": "Normalize", "arguments": normalisation},
    ]
    config = {"spec_version": "1.0", "architecture": architecture, "num_classes": outputs, "transform": steps}
    config |= {"class_names": facts["classes"], "patch_size_pixels": patch_px, "spacing_um_px": mpp}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.torch.save_file(module.state_dict(), folder / "model.safetensors")
    torch.jit.trace(module, torch.zeros(1, 3, input_px, input_px)).save(folder / "torchscript_model.pt")


def against_wsinfer(slide, python, scratch):
    (scratch / "slides").mkdir()
    shutil.copy(slide.path, scratch / "slides")
    rows = []
    for number, case in enumerate(WSINFER_CASES):
        folder, out = scratch / f"model-{number}", scratch / f"out-{number}"
        write_zoo_folder(folder, slide, *case)
        subprocess.run(
            [python, PEERS / "parity_wsinfer.py", scratch / "slides", folder, out], check=True, capture_output=True
        )
        listed = np.loadtxt(out / "model-outputs-csv" / f"{slide.path.stem}.csv", delimiter=",", skiprows=1)
        theirs = {tuple(row[:4].astype(int)): row[4:] if case[1] > 1 else np.r_[1 - row[4], row[4]] for row in listed}
        cells = []
        for precision in ("fp32", None):
            ours = ttt.predict(slide, ttt.load_model(folder), tissue_only=False, precision=precision)
            shared = [row for row, box in enumerate(ours.boxes) if tuple(box) in theirs]
            cells += agreement(ours.probabilities[shared], np.array([theirs[tuple(box)] for box in ours.boxes[shared]]))
        rows.append([f"{case[0]}, {case[1]} outputs, {case[2]} px at {case[3]} → {case[4]}", len(shared), *cells])
    table("WSInfer", ["", "Patches", "fp32: same class", "Δp", "Default: same class", "Δp"], rows)


def against_tiatoolbox(slide, python, scratch):
    region, rows = ttt.Region.box(800, 800, 768, 768), []
    grid = {"stride": 96, "tissue_only": False}
    patches = select_patches(slide, SimpleNamespace(patch_size_pixels=96, spacing_um_px=1.0), region, **grid)
    np.save(scratch / "patches.npy", patches.read(np.arange(len(patches)), torch.device("cpu")).contiguous())
    subprocess.run([python, PEERS / "parity_tiatoolbox.py", scratch, *TIATOOLBOX_BACKBONES], check=True)
    for backbone in TIATOOLBOX_BACKBONES:
        model, theirs = ttt.load_model(scratch / f"{backbone}-pcam.pth"), np.load(scratch / f"{backbone}.npy")
        found = (ttt.predict(slide, model, region, precision=precision, **grid) for precision in ("fp32", None))
        rows.append(
            [backbone, len(theirs), *(cell for each in found for cell in agreement(each.probabilities, theirs))]
        )
    table("TIAToolbox", ["", "Patches", "fp32: same class", "Δp", "Default: same class", "Δp"], rows)


if __name__ == "__main__":
    for benchmark, peer in zip((against_wsinfer, against_tiatoolbox), sys.argv[2:], strict=True):
        with tempfile.TemporaryDirectory() as temporary:
            benchmark(ttt.open_slide(sys.argv[1]), peer, Path(temporary))
