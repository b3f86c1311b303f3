"""multiprocessing forks by default on Linux, and the child has none of its parent's threads."""

import multiprocessing
import threading
from contextlib import nullcontext

import numpy as np
import pytest
from support import FORMAT_1

import napari_ttt as ttt
from napari_ttt.data.workers import in_background, parallel_map

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork"),
]
REGION = ttt.Region.box(64, 64, 192, 192)
ON_CPU = {"device": "cpu", "precision": "fp32"}


def adapted_map(is_background):
    slide = ttt.open_slide(FORMAT_1 / "slides/tiled.tiff")
    model = ttt.load_model(FORMAT_1 / "trained")
    with in_background() if is_background else nullcontext():
        adapted = ttt.adapt(slide, model, REGION, "adabn", **ON_CPU)
        return ttt.predict(slide, adapted, REGION, **ON_CPU).probabilities


@pytest.mark.parametrize("is_background", [False, True])
def test_a_process_forked_during_other_work_adapts_and_predicts(is_background):
    expected = adapted_map(is_background)
    has_started = threading.Event()
    may_finish = threading.Event()

    def urgent(_):
        has_started.set()
        may_finish.wait()

    busy = threading.Thread(target=lambda: list(parallel_map(urgent, [0])))
    busy.start()
    try:
        assert has_started.wait(60)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            found = pool.apply_async(adapted_map, (is_background,)).get(timeout=60)
    finally:
        may_finish.set()
        busy.join()
    np.testing.assert_allclose(found, expected, atol=1e-4)
