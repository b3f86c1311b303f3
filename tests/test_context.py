import csv
import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu
from support import assert_parity, plain_patches, plain_probabilities, tiny_model, write_patches
from torch.nn import functional

import napari_ttt as ttt
from napari_ttt.cli import main
from napari_ttt.context import sweep as sweeping
from napari_ttt.context.accuracy import first_changes_by_outcome, label_metrics
from napari_ttt.context.border import Borders
from napari_ttt.context.stability import stability_of
from napari_ttt.context.sweep import ContextSweep, companion, run_sweep
from napari_ttt.data.patches import LoadedPatches
from napari_ttt.data.slide_patches import SlidePatches
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.models.config import Resize, ResizeArguments, ToTensor
from napari_ttt.models.identity import ModelIdentity

REGION = ttt.Region.box(400, 900, 250, 125)


@pytest.fixture(scope="module")
def sweep(nest, lymph_node):
    return ttt.ablate_context(nest, lymph_node, REGION)


def blank_sweep(patches, model):
    return ContextSweep.blank(patches, ModelIdentity.of(model), Borders.of(model.config))


def crop_and_pad(images, border):
    end = images.shape[-1] - border
    return functional.pad(images[..., border:end, border:end], [border] * 4)


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_every_size_matches_a_plain_crop_and_pad_and_rounding_is_no_flip(nest, lymph_node, sweep):
    assert sweep.context_px.tolist() == list(range(32, -1, -1))
    pixels = plain_patches(nest, lymph_node, sweep.boxes)
    assert_parity(
        sweep.probabilities, np.array([plain_probabilities(lymph_node, crop_and_pad(pixels, h)) for h in range(33)])
    )
    assert np.array_equal(sweep.changes, ttt.ablate_context(nest, lymph_node, REGION, precision="fp32").changes)


def test_full_context_is_the_ordinary_prediction(nest, lymph_node, sweep):
    prediction = ttt.predict(nest, lymph_node, REGION)
    assert np.array_equal(sweep.boxes, prediction.boxes)
    np.testing.assert_allclose(sweep.probabilities[0], prediction.probabilities, atol=1e-6)


def test_a_resized_input_follows_the_papers_mapping(nest, lymph_node, sweep):
    model = tiny_model(patch_size_pixels=96, transform=(Resize(arguments=ResizeArguments(size=224)), ToTensor()))
    model.network.classifier.weight.mul_(30)
    pixels, labels = plain_patches(nest, lymph_node, sweep.boxes[:2]), np.array([0, 1])
    resized = functional.interpolate(pixels.float(), 224, mode="bilinear", antialias=True)
    expected = np.array([plain_probabilities(model, crop_and_pad(resized, h)) for h in (*range(0, 71, 7), 75, 74)])
    assert np.abs(expected[-1] - expected[-2]).min() > 1e-4
    plain, labelled = (
        run_sweep(blank_sweep(LoadedPatches(pixels), model), model, choose_runtime(precision="fp32"), labels=each)
        for each in (None, labels)
    )
    assert plain.context_px.tolist() == [*range(32, 0, -3), 0]
    np.testing.assert_allclose(plain.probabilities, expected[:-1], atol=2e-5)
    np.testing.assert_allclose(
        labelled.probabilities[-1, [0, 1], labels], expected[-2:, [0, 1], labels].min(0), atol=2e-5
    )


@pytest.mark.parametrize("fill", ["black", "white", "mean", "blur"])
def test_fills_hide_the_border_and_keep_the_rest(fill):
    pixels = torch.randint(200, (2, 3, 96, 96), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    pixels[..., 10:86, 10:86] += 40
    borders, is_hidden = Borders(96, 96, 32, fill), crop_and_pad(torch.ones(96, 96), 10) == 0
    shown = borders.hide(pixels, 10)
    assert torch.equal(shown[..., ~is_hidden], pixels[..., ~is_hidden])
    assert np.array_equal(borders.filmstrip(pixels[0])[10], shown[0].permute(1, 2, 0))
    if fill == "blur":
        assert shown[..., is_hidden].float().std() < 8
        assert 100 < shown[..., is_hidden].float().mean() < 130
    else:
        expected = {"black": 0, "white": 255, "mean": pixels[..., ~is_hidden].float().mean(2, True).round()}[fill]
        assert (shown[..., is_hidden] == expected).all()


@given(st.integers(2, 4), st.integers(0, 100))
def test_statistics_match_a_plain_loop(classes, seed):
    random = np.random.default_rng(seed)
    labels = (random.random((9, 30)) < 0.15).cumsum(0) * random.integers(1, classes, 30) % classes
    is_done = random.random((9, 30)) < (1, 0.5)[seed % 2]
    found = stability_of(np.eye(classes)[labels], is_done)
    for patch in range(30):
        sizes = np.flatnonzero(is_done[:, patch])
        flips = [b for a, b in itertools.pairwise(sizes) if labels[a, patch] != labels[b, patch]]
        assert (found.changes[patch], found.first_change[patch]) == (len(flips), (flips or [-1])[0])
        assert found.categories[patch] == (min(len(flips), 2) if len(sizes) else -1)
        assert found.second_class[patch] == (labels[flips[0], patch] if flips else -1)


def test_first_changes_by_hand(sweep):
    predicted = np.array([[0, 0, 0, 1, 1], [0, 1, 1, 1, 0], [0, 1, 0, 0, 0]])
    made_up = replace(sweep, context_px=np.array([2, 1, 0]), probabilities=np.eye(2)[predicted], is_done=predicted >= 0)
    assert "1 of 5 patches keep their class, 3 change once and 1 swing" in made_up.summary
    assert made_up.stability.first_changes(3).tolist() == [0, 2, 1]
    assert made_up.differing.tolist() == [0, 3, 3]
    assert (made_up.stability.most_swinging(9).tolist(), made_up.stability.swinging_in_both(made_up.stability)) == (
        [2],
        1,
    )
    kinds = first_changes_by_outcome(made_up, np.array([0, 0, 0, 1, -1]))
    assert {change[:2] for change in kinds} == {(1, "TN → FP"), (0, "TP → FN")}


def test_label_metrics_by_hand():
    labels, tumour = np.array([0, 0, 1, 1, 1, -1]), np.array([0.1, 0.7, 0.4, 0.6, 0.9, 0.9])
    expected = {"accuracy": 3 / 5, "precision": 2 / 3, "recall": 2 / 3, "auc": 4 / 6}
    assert label_metrics(labels, np.c_[1 - tumour, tumour]) == pytest.approx(expected)
    labels, three = (
        np.array([0, 0, 1, 1, 2, 2]),
        0.6 * np.eye(3)[[0, 0, 0, 1, 1, 2]] + np.random.default_rng(0).random((6, 3)) / 9,
    )
    auc = np.mean([mannwhitneyu(three[labels == k, k], three[labels != k, k]).statistic / 8 for k in range(3)])
    expected = {"accuracy": 4 / 6, "precision": (2 / 3 + 1 / 2 + 1) / 3, "recall": 2 / 3, "auc": auc}
    assert label_metrics(labels, three) == pytest.approx(expected)


def test_precision_falls_when_a_model_collapses_into_one_class():
    assert label_metrics(np.arange(3), np.eye(3)[[0, 0, 0]])["precision"] == pytest.approx(1 / 9)


def test_a_cancel_keeps_whole_sizes_and_a_second_run_finishes(sweep, lymph_node):
    def cancel(step):
        if step.done >= 3 * len(sweep.patches):
            raise KeyboardInterrupt

    kept = []
    with pytest.raises(KeyboardInterrupt):
        run_sweep(blank_sweep(sweep.patches, lymph_node), lymph_node, choose_runtime(), cancel, keep=kept.append)
    assert kept[-1].finished_sizes().context_px.tolist() == [32, 16, 0]
    assert np.array_equal(run_sweep(kept[-1], lymph_node, choose_runtime()).probabilities, sweep.probabilities)


def test_each_patch_is_read_once_in_little_memory(nest, tiny, monkeypatch):
    whole = ttt.ablate_context(nest, tiny, stride=16, centre=26)
    events, read = [], SlidePatches.read
    monkeypatch.setattr(sweeping, "_MEMORY_BYTES", 4000)
    monkeypatch.setattr(
        SlidePatches, "read", lambda *given, **more: events.append(len(given[1])) or read(*given, **more)
    )
    held = []
    bounded = ttt.ablate_context(
        nest, tiny, stride=16, centre=26, progress=lambda step: held.append(sum(events) - step.done / 4)
    )
    assert sum(events) == len(whole.patches) > 400
    assert max(held) <= 3 * 64
    assert isinstance(bounded.probabilities, np.memmap)
    assert np.array_equal(bounded.probabilities, whole.probabilities)


def test_a_second_model_shares_the_patch_centres_and_the_centres_width(nest, sweep, colorectal):
    other = companion(sweep, colorectal)
    centres = [each.boxes[:, :2] + each.boxes[:, 2:] / 2 for each in (sweep, other)]
    np.testing.assert_allclose(*centres, atol=0.5)
    assert (other.centre_px, other.boxes[0, 2]) == (64, 148)


def test_a_model_with_no_centre_keeps_a_third(nest, colorectal):
    sweep = ttt.ablate_context(nest, colorectal, ttt.Region.box(600, 600, 148, 148))
    assert (sweep.centre_px, sweep.context_px[0], sweep.context_px[-1]) == (50, 50, 0)
    assert sweep.probabilities.shape == (33, 1, 8)


@pytest.mark.parametrize(
    ("keywords", "message"), [({"centre": 100}, "centre of 100 px"), ({"fill": "red"}, "no fill 'red'")]
)
def test_bad_borders_are_refused(nest, lymph_node, keywords, message):
    with pytest.raises(ttt.Error, match=message):
        ttt.ablate_context(nest, lymph_node, **keywords)


def test_the_command_on_labelled_patches(nest, lymph_node, sweep, tmp_path):
    pixels, labels = plain_patches(nest, lymph_node, sweep.boxes), np.repeat([0, 1], 4)
    write_patches(tmp_path / "data/normal", pixels[:4])
    write_patches(tmp_path / "data/Tumour", pixels[4:])
    command = ["context", str(tmp_path / "data"), "--model", "lymph-node", "--out", str(tmp_path / "out")]
    assert main([*command, "--adapt", "reinhard"]) == 0
    folder = tmp_path / "out/data"
    sizes = [row for row in rows_of(folder / "context-sizes.csv") if row["model"] == "lymph-node"]
    plain = np.array([plain_probabilities(lymph_node, crop_and_pad(pixels, border)) for border in range(33)])
    accuracies = (plain.argmax(2) == labels).mean(1)
    assert np.ptp(accuracies) > 0
    np.testing.assert_allclose([float(row["accuracy_gap"]) for row in sizes], accuracies - accuracies[0], atol=1e-6)
    patches = {(row["model"], row["file"]): row["stability"] for row in rows_of(folder / "context-patches.csv")}
    once = sum(int(row["patches"]) for row in rows_of(folder / "context-first-changes.csv"))
    assert once == list(patches.values()).count("changed once")
    both = sum(
        patches["lymph-node", file] == patches[model, file] == "swinging"
        for model, file in patches
        if model == "reinhard"
    )
    assert json.loads((folder / "context.json").read_text())["versus"]["swinging_in_both"] == both
    (row,) = rows_of(tmp_path / "out/context-summary.csv")
    own = [stability for (model, _), stability in patches.items() if model == "lymph-node"]
    assert (row["patches"], row["versus"], int(row["swinging"])) == ("8", "reinhard", own.count("swinging"))
    assert float(row["consistent_share"]) == own.count("stable") / 8
    assert main([*command, "--overwrite", "--centre", "92"]) == 0
    assert rows_of(tmp_path / "out/context-summary.csv")[0]["versus"] == ""
    assert not (folder / "context-versus.csv").exists()
