"""The engine for one large class map: int8 where a sample of its patches shows that to keep parity."""

import numpy as np
import torch

from napari_ttt.data.patches import Patches
from napari_ttt.data.reading import load_pixels
from napari_ttt.data.workers import parallel_map
from napari_ttt.inference.engine import Engine, engine_for
from napari_ttt.inference.quantising import can_quantise, int8_blocks, int8_works
from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.network import Network
from napari_ttt.progress import Progress, ProgressUpdate, silent

MIN_PATCHES = 4000  # fewer do not repay the calibration
_CALIBRATION_PATCHES = 32
_TRIAL_PATCHES = 128
_PARITY = 0.01
_MIN_NEAR_TIE = 0.12  # the trial cannot see the error that it shares with bf16
_MAX_REDONE = 0.25  # with more near ties to redo, nothing is gained


def engine_for_map(network: Network, runtime: Runtime, patches: Patches, progress: Progress = silent) -> Engine:
    engine = engine_for(network, runtime)
    if not runtime.quantises or len(patches) < MIN_PATCHES:
        return engine
    plain = engine.plain_copy()
    if not (can_quantise(plain) and int8_works()):
        return engine
    progress(ProgressUpdate("Calibrating", 0, 1))
    sample = patches.subset(patches.sample_indices(_CALIBRATION_PATCHES + _TRIAL_PATCHES, seed=0))
    pixels = load_pixels(sample, runtime.device)
    if len(pixels) < len(sample) // 2:  # the slide is mostly damaged
        return engine
    pixels = pixels[np.random.default_rng(0).permutation(len(pixels)).tolist()]
    calibration = pixels[:_CALIBRATION_PATCHES]
    trial = pixels[_CALIBRATION_PATCHES:]
    blocks = list(int8_blocks(plain, calibration, runtime.autocast()).items())
    expected = _rounded_logits(engine, trial)
    # The network's first blocks lose the most, so they are the ones to leave out.
    for count in dict.fromkeys((len(blocks), 7 * len(blocks) // 8, 3 * len(blocks) // 4)):
        quantised = engine.with_blocks(dict(blocks[:count]))
        near_tie = safe_near_tie(expected, _rounded_logits(quantised, trial))
        if near_tie is not None:
            return quantised.with_near_tie(near_tie)
    return engine


def _rounded_logits(engine: Engine, pixels: torch.Tensor) -> torch.Tensor:
    return torch.cat([logits for _, logits in parallel_map(engine.rounded_logits, pixels.split(16))])


def safe_near_tie(expected: torch.Tensor, found: torch.Tensor) -> float | None:
    """How close two logits may be before int8 cannot be trusted with them. None where it cannot be at all."""
    errors = (found - expected).gather(1, expected.topk(2).indices).diff()
    near_tie = 4 * errors.square().mean().sqrt()
    is_kept = found.topk(2).values.diff().abs()[:, 0] > near_tie
    gaps = (found.softmax(1) - expected.softmax(1)).abs().amax(1) * is_kept
    holds_parity = gaps.mean() + 3 * gaps.std() / len(gaps) ** 0.5 <= _PARITY
    return max(float(near_tie), _MIN_NEAR_TIE) if holds_parity and is_kept.float().mean() >= 1 - _MAX_REDONE else None
