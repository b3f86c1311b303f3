"""Class maps beside WSInfer, TIAToolbox and LazySlide, each in its own environment and at its best settings.

Usage: python benchmarks/versus.py DATA WORK [CASE...]

WORK keeps the environments, models, slides and the peers' times. Delete a time there to take it again.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from environments import PEERS, python_for
from markdown_table import table
from PIL import Image
from standard_models import standard_model
from synthetic_slide import Mosaic, jpeg_2000

import napari_ttt as ttt

DATA, WORK = (Path(path).resolve() for path in sys.argv[1:3])
TOOLS = ("wsinfer", "tiatoolbox", "lazyslide")
PARITY_PATCHES = 1000


class Case(NamedTuple):
    model: str
    mpp: float
    side_mm: float
    format: str = "svs"
    overlap: int = 1  # patches over each point, along each axis
    share: float = 0.9
    islands: int = 1
    adapt: str | None = None


MAIN = {
    "224-40x": Case("resnet18-224", 0.25, 9),
    "224-20x": Case("resnet18-224", 0.5, 9),
    "96-40x": Case("resnet18-96", 0.25, 9),
    "96-20x": Case("resnet18-96", 0.5, 9),
}
CORNERS = {
    "small": Case("resnet18-224", 0.25, 3),
    "jpeg-2000": Case("resnet18-224", 0.25, 3, "jp2"),
    "ome-tiff": Case("resnet18-224", 0.25, 3, "ome"),
    "dicom": Case("resnet18-224", 0.25, 3, "dicom"),
    "overlapping": Case("resnet18-224", 0.25, 1.5, overlap=2),
    "sparse": Case("resnet18-224", 0.25, 15, share=0.2, islands=5),
    "resnet50": Case("resnet50", 0.25, 2),
    "vit": Case("vit", 0.25, 2),
    "224-40x+auto": Case("resnet18-224", 0.25, 9, adapt="auto"),
    "small+auto": Case("resnet18-224", 0.25, 3, adapt="auto"),
}
HUGE, TENTH = (Case("resnet18-224", 0.25, side_mm) for side_mm in (25, 25 / 10**0.5))


def slide_for(case):
    path = WORK / "slides" / f"{case.mpp}-{case.side_mm}-{case.share}-{case.islands}-{case.format}"
    path = {"ome": Path(f"{path}.ome.tiff"), "dicom": path / "level-1.dcm"}.get(case.format, Path(f"{path}.svs"))
    if path.exists():
        return path
    (WORK / "slides").mkdir(exist_ok=True)
    tissue = Image.open(DATA / "bcss/1015.jpg").reduce(round(case.mpp / 0.25))
    mosaic = Mosaic(round(case.side_mm * 1000 / case.mpp / 32) * 32, case.mpp, tissue, case.share, case.islands)
    if case.format == "dicom":
        return mosaic.write_dicom(path.parent, max(DATA.glob("slides/dicom-cmu1/*"), key=os.path.getsize))
    if case.format == "jp2":
        return mosaic.write_svs(path, jpeg_2000)
    return mosaic.write_ome(path) if case.format == "ome" else mosaic.write_svs(path)


def timed(tool, name, case, settings):
    result, model = WORK / "times" / f"{tool}-{name}.json", standard_model(case.model, DATA, WORK / case.model)
    if tool == "ours" or not result.exists():
        result.parent.mkdir(exist_ok=True)
        job = {
            "slide": slide_for(case),
            "practice": slide_for(case._replace(side_mm=2.5)) if settings is None else None,
            "warm_up": slide_for(case._replace(side_mm=1, share=0.9, islands=1)),
            "model": model,
            "stride": json.loads((model / "config.json").read_text())["patch_size_pixels"] // case.overlap,
            "settings": settings,
            "result": result,
        }
        command = [sys.executable if tool == "ours" else python_for(tool, WORK), PEERS / f"time_{tool}.py"]
        with result.with_suffix(".log").open("w") as log:
            subprocess.run([*command, json.dumps(job, default=str)], stdout=log, stderr=log, check=True)
    return json.loads(result.read_text())


def peer_rate(tool, name, case):
    """The settings are chosen at 40× for each patch size, and the other cases take those."""
    name = name.removesuffix("+auto")  # no peer adapts
    tuned_on = "96-40x" if name.startswith("96") else "224-40x"
    settings = None if name == tuned_on else timed(tool, tuned_on, MAIN[tuned_on], None)["settings"]
    if tool == "wsinfer" and case.format in ("ome", "dicom"):
        settings = {**settings, "backend": "tiffslide" if case.format == "ome" else "openslide"}
    return timed(tool, name, case, settings)["rate"]


@torch.inference_mode()
def parity(name, case):
    """With Pillow and the stock model in fp32, on a seeded sample of the written patches."""
    folder, slide, model = WORK / "times" / f"ours-{name}", ttt.open_slide(slide_for(case)), WORK / case.model
    precision = json.loads((folder / "run.json").read_text())["class_map_precision"]
    if case.adapt:
        return precision, "", ""
    rows = np.random.default_rng(0).permutation(np.loadtxt(folder / "predictions.csv", delimiter=",", skiprows=1))
    rows, network = rows[: PARITY_PATCHES if name in MAIN else 100], ttt.load_model(model).network
    size = (network.input_pixels,) * 2
    patches = [Image.fromarray(slide.read(*box)).resize(size, Image.BILINEAR) for box in rows[:, :4].astype(int)]
    batches = torch.from_numpy(np.stack(patches)).permute(0, 3, 1, 2).split(8)
    expected = torch.cat([network(batch) for batch in batches]).softmax(1).numpy()
    same, gap = np.mean(expected.argmax(1) == rows[:, 4:].argmax(1)), np.abs(expected - rows[:, 4:]).max(1).mean()
    return precision, f"{same:.1%}", f"{gap:.4f}"


def compare(name, case):
    peers = [peer_rate(tool, name, case) for tool in TOOLS]
    for precision in ("auto", "bf16", "fp32") if name in MAIN else ("auto",):
        ours = timed("ours", name, case, {"precision": precision, "adapt": case.adapt})
        rates = [f"{rate:,.0f}" if rate else "fails" for rate in (*peers, ours["rate"])]
        row = [name, f"{ours['patches']:,}", *rates, f"{ours['rate'] / max(peers):.1f}×", *parity(name, case)]
        print(*row, f"{ours['peak_mb']:.0f} MB", file=sys.stderr, flush=True)
        yield row


def scale():
    runs = [timed("ours", name, case, {"precision": "auto"}) for name, case in (("tenth", TENTH), ("huge", HUGE))]
    rows = [[f"{run['patches']:,}", f"{run['patches'] / run['rate']:.1f}", f"{run['peak_mb']:,.0f}"] for run in runs]
    table("Up to 100,000 × 100,000 px", ["Patches", "Seconds", "Peak MB"], rows)


if __name__ == "__main__":
    WORK.mkdir(exist_ok=True)
    cases = MAIN | CORNERS
    names = sys.argv[3:] or [*cases, "scale"]
    rows = [row for name in names if name != "scale" for row in compare(name, cases[name])]
    table("Patches a second", ["Case", "Patches", *TOOLS, "Ours", "Ratio", "In", "Same class", "Δp"], rows)
    if "scale" in names:
        scale()
