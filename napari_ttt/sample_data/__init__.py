"""Where the sample slides and the bundled models are."""

from pathlib import Path

_FOLDER = Path(__file__).parent

BUNDLED_MODELS = {name: _FOLDER / "models" / name for name in ("colorectal", "lymph-node")}
DEFAULT_MODEL = "colorectal"

SAMPLE_SLIDES = {name: _FOLDER / "slides" / f"{name}.tiff" for name in ("hgsc-nest", "hgsc-stroma", "prostate")}
DEFAULT_SAMPLE = "hgsc-nest"
