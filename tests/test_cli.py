import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import assert_parity, plain_patches, plain_probabilities

import napari_ttt as ttt
from napari_ttt.analysis import map_files
from napari_ttt.cli import main

BOX = (400, 800, 372, 372)
IN_BOX = ["--model", "lymph-node", "--region", *map(str, BOX)]


def table(path):
    with path.open(encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    return header, np.array(rows, float)


def run(command, *slides, out, options=IN_BOX):
    return main([command, *map(str, slides), "--out", str(out), *options])


@pytest.mark.parametrize("name", ["colorectal", "lymph-node"])
@pytest.mark.slow
def test_predict_is_at_parity_on_a_scanners_slide(data, tmp_path, name):
    slide, model = ttt.open_slide(data / "slides/CMU-1-Small-Region.svs"), ttt.load_model(name)
    assert run("predict", slide.path, out=tmp_path, options=["--model", name]) == 0
    _, rows = table(tmp_path / "CMU-1-Small-Region/predictions.csv")
    assert_parity(rows[:, 4:], plain_probabilities(model, plain_patches(slide, model, rows[:, :4].astype(int))))


@pytest.mark.slow
def test_the_commands_share_a_folder_and_agree_with_the_api(tmp_path, nest, lymph_node):
    region, folder = ttt.Region.box(*BOX), tmp_path / "hgsc-nest"
    adapting = [*IN_BOX, "--adapt", "ttt-simclr", "--steps", "2", "--step-size", "1e-2", "--seed", "4"]
    assert run("predict", nest.path, out=tmp_path, options=adapting) == 0
    assert run("shift", nest.path, out=tmp_path) == 0
    assert run("context", nest.path, out=tmp_path, options=[*IN_BOX, "--centre", "80"]) == 0

    adapted = ttt.adapt(nest, lymph_node, region, "ttt-simclr", seed=4, steps=2, step_size=0.01)
    after, (header, rows) = ttt.predict(nest, adapted, region), table(folder / "predictions.csv")
    assert header == ["minx", "miny", "width", "height", "prob_normal", "prob_tumour"]
    np.testing.assert_allclose(rows, np.c_[after.boxes, after.probabilities], atol=1e-6)
    record = json.loads((folder / "run.json").read_text())
    assert record["adaptation"]["settings"] == adapted.report.settings
    assert (record["format_version"], record["model"]["sha256"]) == (1, lymph_node.fingerprint)

    shift, record = (
        ttt.measure_shift(nest, lymph_node, region),
        json.loads((folder / "shift.json").read_text()),
    )
    assert (record["dsm"], record["verdict"]) == (shift.score, shift.verdict)

    sweep, (_, rows) = ttt.ablate_context(nest, lymph_node, region, centre=80), table(folder / "context.csv")
    np.testing.assert_allclose(rows[rows[:, 4] == 7, 5:], sweep.probabilities[sweep.context_px == 7][0], atol=1e-6)


def test_a_bad_slide_does_not_stop_the_others(tmp_path, nest, capsys):
    (tmp_path / "notes.svs").write_text("hello")
    assert run("predict", tmp_path / "notes.svs", nest.path, out=tmp_path / "out") == 1
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["hgsc-nest", "predict-summary.csv"]
    (line,) = capsys.readouterr().err.splitlines()
    assert "notes.svs is not a slide" in line


def test_nothing_is_overwritten_unasked(tmp_path, nest, capsys):
    assert run("predict", nest.path, out=tmp_path) == 0
    path = tmp_path / "hgsc-nest/predictions.csv"
    first, other = path.read_bytes(), [*IN_BOX, "--stride", "96"]
    assert run("predict", nest.path, out=tmp_path, options=other) == 1
    twin = shutil.copy(nest.path, tmp_path / "HGSC-nest.tif")
    assert run("predict", nest.path, twin, out=tmp_path, options=[*other, "--overwrite"]) == 1
    assert "would share a result folder" in capsys.readouterr().err
    assert path.read_bytes() == first
    assert run("predict", nest.path, out=tmp_path, options=[*other, "--overwrite"]) == 0
    assert path.read_bytes() != first


def test_a_full_disk_leaves_earlier_results_whole(tmp_path, nest, monkeypatch, capsys):
    def fill_up(*_):
        yield [1, 2, 3]
        raise OSError(28, "No space left on device")

    assert run("predict", nest.path, out=tmp_path) == 0
    before = {path: path.read_bytes() for path in (tmp_path / "hgsc-nest").iterdir()}
    monkeypatch.setattr(map_files, "numeric_rows", fill_up)
    assert run("predict", nest.path, out=tmp_path, options=[*IN_BOX, "--overwrite"]) == 1
    assert "No space left on device" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in (tmp_path / "hgsc-nest").iterdir()} == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "nothing"], "no model at nothing"),
        ([*IN_BOX, "--steps", "3"], "name one with --adapt"),
        ([*IN_BOX, "--adapt", "adabn", "--steps", "3"], "adabn has no setting 'steps'"),
    ],
)
def test_bad_options_end_in_one_line(tmp_path, nest, capsys, options, message):
    assert run("predict", nest.path, out=tmp_path, options=options) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.slow
def test_commands_run_without_qt_napari_or_a_network(tmp_path, nest):
    code = (
        "import sys; sys.modules.update(qtpy=None, napari=None)\n"
        "def refuse(event, _):\n"
        "    if event in ('socket.connect', 'socket.getaddrinfo'): raise SystemExit(event)\n"
        "sys.addaudithook(refuse)\n"
        "from napari_ttt.cli import main; sys.exit(main())"
    )
    arguments = ["predict", nest.path, "--out", tmp_path, *IN_BOX, "--adapt", "auto"]
    subprocess.run([sys.executable, "-c", code, *arguments], check=True)
    assert (tmp_path / "hgsc-nest/run.json").is_file()
