import csv
import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage, stats
from support import plain_probabilities

import napari_ttt as ttt
from napari_ttt.adaptation.methods.reinhard import Reinhard
from napari_ttt.analysis.gain import marked_gain
from napari_ttt.cli import main
from napari_ttt.data.labelled import Dataset, read_labelled
from napari_ttt.data.patches import FilePatches
from napari_ttt.data.split import take_half
from napari_ttt.evaluation.assembly import AssembledRegion, assemble
from napari_ttt.evaluation.scores import score_conditions
from napari_ttt.evaluation.trials import Condition, Trial
from napari_ttt.metrics import confusion_matrix, recalls, weighted_metrics
from napari_ttt.tasks.shifts import SIMULATED_SHIFTS, blur, noise


def made_up(counts, slides=("",)):
    labels = np.tile(np.repeat(range(len(counts)), counts), len(slides))
    names = np.repeat(slides, sum(counts))
    return Dataset(
        FilePatches(range(len(labels))), 8, tuple("abcd"[: len(counts)]), labels, names, *np.full((3, len(labels)), "")
    )


@given(st.lists(st.integers(1, 400), min_size=2, max_size=4), st.integers(0, 9))
def test_assembled_regions_are_what_they_claim(counts, seed):
    data = made_up(counts, slides=("1", "2"))
    for slide in assemble(data, (16, 64, 256), 1, seed):
        assert len(set(data.slides[slide.patches])) == 1
        for region in slide.regions:
            size, found = len(region.patches), np.bincount(data.labels[region.patches], minlength=len(counts))
            assert len(set(region.patches) & set(slide.patches)) == size in (16, 64, 256)
            if region.mix == "balanced":
                assert np.ptp(found[found > 0]) <= 1 < np.count_nonzero(found)
            else:
                assert size - found[region.dominant] == (0 if region.mix == "one-class" else {64: 3, 256: 13}[size])
            if slide.mix == "skewed":
                assert np.mean(data.labels[slide.patches] == region.dominant) >= 0.94


def test_plentiful_data_fill_every_condition_and_halves_do_not_overlap():
    data = made_up([900, 900])
    tune, report = (take_half(data, half) for half in ("tune", "report"))
    assert sorted([*tune.patches.paths, *report.patches.paths]) == list(range(1800))
    conditions = {
        (slide.mix, each.mix, len(each.patches))
        for slide in assemble(report, (16, 64, 256), 1, 0)
        for each in slide.regions
    }
    assert len(conditions) == 3 + 2 * 3 + 2 * 2


@given(st.integers(0, 99))
def test_weighted_metrics_equal_plain_ones_on_repeated_rows(seed):
    random = np.random.default_rng(seed)
    labels, tumour, copies = np.arange(30) % 2, random.integers(1, 10, 30) / 10.5, random.integers(1, 4, 30)
    found = weighted_metrics(copies[None].astype(float), labels, np.c_[1 - tumour, tumour], labels == 1)
    labels, tumour = labels.repeat(copies), tumour.repeat(copies)
    positives, negatives = tumour[labels == 1], tumour[labels == 0]
    expected = {
        "accuracy": np.mean((tumour > 0.5) == labels),
        "sensitivity": np.mean(positives > 0.5),
        "minority_recall": np.mean(positives > 0.5),
        "specificity": np.mean(negatives < 0.5),
        "auroc": stats.mannwhitneyu(positives, negatives).statistic / len(positives) / len(negatives),
        "f1": 2 * np.sum(positives > 0.5) / (len(positives) + np.sum(tumour > 0.5)),
        "loss": -stats.bernoulli.logpmf(labels, tumour).mean(),
    }
    assert {name: values[0] for name, values in found.items()} == pytest.approx(expected)


def test_a_confusion_matrix_counts_pairs_and_an_absent_class_has_no_recall():
    confusion = confusion_matrix(np.array([0, 0, 0, 2], np.uint8), np.array([0, 1, 0, 0], np.uint8), 3)
    assert confusion.tolist() == [[2, 1, 0], [0, 0, 0], [1, 0, 0]]
    np.testing.assert_allclose(recalls(confusion), [2 / 3, np.nan, 0])
    assert not confusion_matrix(np.array([]), np.array([]), 2).any()


def trial(number, dominant, patches, right_before, right_after):
    labels = np.full(len(patches), dominant)
    maps = (np.eye(2)[np.where(right, labels, 1 - labels)] for right in (right_before, right_after))
    region = AssembledRegion("one-class", dominant, patches)
    return Trial(Condition("d", "none", "one-class", "skewed", len(patches)), number, region, labels, *maps)


def test_dominant_classes_count_equally():
    patches, wrong, right = np.arange(10), np.zeros(10, bool), np.ones(10, bool)
    trials = [trial(n, 0, patches, wrong, right) for n in range(3)] + [trial(3, 1, patches + 10, right, right)]
    (scores,) = score_conditions(trials).values()
    assert scores["accuracy"].gain == pytest.approx(0.5)


def test_the_interval_is_paired_and_reused_patches_do_not_narrow_it():
    before = np.arange(400) % 2 == 0
    after = before | (np.arange(400) % 10 == 1)
    half_width = 1.96 * stats.sem(after.astype(int) - before)
    for repeats in (1, 8):
        (scores,) = score_conditions([trial(n, 0, np.arange(400), before, after) for n in range(repeats)]).values()
        assert scores["accuracy"].interval == pytest.approx((0.1 - half_width, 0.1 + half_width), abs=0.007)


def test_the_interval_includes_the_spread_between_slides():
    everywhere, nowhere = np.ones(50, bool), np.zeros(50, bool)
    gains = [0, 1, 1, 0, 1, 1]
    trials = [trial(n, 0, np.arange(50), nowhere, everywhere if gain else nowhere) for n, gain in enumerate(gains)]
    (scores,) = score_conditions(trials).values()
    assert scores["accuracy"].after[1:].std() == pytest.approx(stats.sem(gains), rel=0.1)


def test_marks_give_the_exact_gain_when_complete_and_cover_it_before():
    outcomes = np.repeat([1, -1, 0], [24, 10, 6])
    assert marked_gain(outcomes, 40, 200) == pytest.approx((0.07, 0.07, 0.07))
    random = np.random.default_rng(0)
    intervals = [marked_gain(random.permutation(outcomes)[:12], 40, 200) for _ in range(200)]
    assert 0.9 <= np.mean([low <= 0.07 <= high for _, low, high in intervals]) < 1


@pytest.mark.parametrize("name", SIMULATED_SHIFTS)
def test_simulated_shifts_grow_from_nothing(nest, name):
    pixels = torch.from_numpy(nest.read(300, 300, 96, 96)).permute(2, 0, 1)[None]
    shifted = (SIMULATED_SHIFTS[name](pixels, severity, np.random.default_rng(0)) for severity in (0, 0.5, 1))
    none, half, full = ((each.float() - pixels).abs().mean() for each in shifted)
    assert 0 == none < half < full


def test_blur_and_noise_have_the_stated_sizes(nest):
    image = nest.read(300, 300, 96, 96).transpose(2, 0, 1)
    expected = ndimage.gaussian_filter(image.astype(float), (0, 1, 1), mode="mirror", truncate=3)
    np.testing.assert_allclose(blur(torch.tensor(image)[None], 1, None)[0], expected, atol=0.51)
    grey = torch.full((4, 3, 96, 96), 128, dtype=torch.uint8)
    assert noise(grey, 1, np.random.default_rng(0)).float().std() == pytest.approx(20, rel=0.02)


@pytest.fixture(scope="module")
def folders(tmp_path_factory, nest):
    root = tmp_path_factory.mktemp("labelled")
    for (name, top), row, column in itertools.product((("Normal", 1100), ("Tumour", 500)), range(2), range(4)):
        (root / name).mkdir(exist_ok=True)
        image = Image.fromarray(nest.read(300 + 150 * column, top + 150 * row, 192, 192))
        image.reduce(2).save(root / name / f"{row}{column}.png")
    return root


@pytest.mark.slow
def test_evaluate_writes_tables_and_plots_that_match_a_plain_count(folders, lymph_node, tmp_path, capsys):
    options = ["--methods", "auto", "adabn:scope=slide", "--step-sizes", "1e-3", "--sizes", "8", "--repeats", "2"]
    assert main(["evaluate", str(folders), "--model", "lymph-node", "--out", str(tmp_path / "out"), *options]) == 0
    assert "adabn:scope=slide" in capsys.readouterr().out
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "cells.csv",
        "gains.png",
        "step-sizes.png",
        "run.json",
    }
    with (tmp_path / "out/cells.csv").open() as file:
        rows = {(row["method"], row["mix"], row["slide"]): row for row in csv.DictReader(file)}
    data = read_labelled(folders)
    pixels = data.patches.read(np.arange(16), torch.device("cpu"))
    # The two one-class regions together are the whole mixed slide.
    row, network = rows["adabn:scope=slide", "one-class", "mixed"], ttt.load_model("lymph-node").network.train()
    assert float(row["accuracy_before"]) == np.mean(plain_probabilities(lymph_node, pixels).argmax(1) == data.labels)
    assert float(row["accuracy_after"]) == np.mean(network(pixels).argmax(1).numpy() == data.labels)


def test_python_gives_the_commands_tables_and_summary(folders, lymph_node, tmp_path, capsys):
    options = ["--methods", "reinhard", "--sizes", "8", "--repeats", "2", "--seed", "3"]
    assert main(["evaluate", str(folders), "--model", "lymph-node", "--out", str(tmp_path / "command"), *options]) == 0
    printed = capsys.readouterr().out
    updates = []
    result = ttt.evaluate(
        str(folders), lymph_node, methods=["reinhard"], sizes=[8], repeats=2, seed=3, progress=updates.append
    )
    result.save(str(tmp_path / "python"))
    assert capsys.readouterr() == ("", "") and printed.startswith(result.summary)
    for name in ("cells.csv", "run.json"):
        assert (tmp_path / "python" / name).read_bytes() == (tmp_path / "command" / name).read_bytes()
    assert updates[-1].done == updates[-1].total == sum(row["regions"] for row in result.rows)
    with pytest.raises(ttt.Error, match="never overwritten"):
        ttt.evaluate(folders, lymph_node, tmp_path / "python", sizes=8, progress=pytest.fail)


def test_regions_on_which_a_method_fails_are_counted_and_marked(folders, lymph_node, monkeypatch):
    run = Reinhard.run

    def failing_on_small_regions(self, target):
        if len(target.sources[0]) == 2:
            raise ttt.Error("Too small.")
        return run(self, target)

    monkeypatch.setattr(Reinhard, "run", failing_on_small_regions)
    result = ttt.evaluate(folders, lymph_node, methods="reinhard", sizes=[2, 4], repeats=2)
    assert {row["size"] for row in result.rows} == {2, 4}
    for row in result.rows:
        failed = row["size"] == 2
        assert (row["failed"] == row["regions"]) == (row["accuracy_after"] is None) == bool(row["note"]) == failed
    assert "reinhard * could not run on 10 of 20 regions, which count unadapted: Too small." in result.summary


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "colorectal"], "class 'Normal', which is not one of"),
        (["--model", "lymph-node", "--sizes", "64"], "too few"),
        (["--model", "lymph-node", "--methods", "adabn:prior"], "cannot be read"),
    ],
)
def test_evaluate_explains_what_it_cannot_do(folders, tmp_path, capsys, options, message):
    assert main(["evaluate", str(folders), "--out", str(tmp_path / "out"), *options]) == 1
    assert message in capsys.readouterr().err
