"""A cohort from Python, and the one way in which every command resumes."""

import json
from pathlib import Path

import numpy as np
import pytest
from cohort_support import small_slide, summary_rows
from support import feature, stored_table

import napari_ttt as ttt
from napari_ttt.cohort.commands import context, report
from napari_ttt.inference.engine import Engine

REGION = ttt.Region.box(100, 100, 130, 62)
QUICK = {"predict": {}, "shift": {}, "context": {"centre": 90}, "report": {"adapt": "reinhard"}}


@pytest.fixture(autouse=True)
def slides(tmp_path, monkeypatch, nest):
    monkeypatch.chdir(tmp_path)
    small_slide(nest, "in/a.tif")
    small_slide(nest, "in/b.tif", left=600)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_each_slide_has_an_outcome_and_the_map_that_the_api_gives(lymph_node, capsys):
    told = []
    given = [Path("in/b.tif"), "lost.svs", "in/a.tif"]
    run = ttt.run_cohort("predict", given, lymph_node, "out", stride=96, tissue_only=False, on_outcome=told.append)
    assert run.slides == told
    assert [(slide.name, slide.status) for slide in told] == [
        ("b.tif", "done"),
        ("lost.svs", "failed"),
        ("a.tif", "done"),
    ]
    assert "does not exist" in run.failed[0].message
    expected = ttt.predict(ttt.open_slide("in/a.tif"), lymph_node, stride=96, tissue_only=False)
    np.testing.assert_allclose(stored_table(told[2].folder / "predictions.csv")[1], expected.probabilities, atol=1e-6)
    assert told[2].figures["patches"] == len(expected.boxes)
    assert run.summary == Path("out/predict-summary.csv") and len(summary_rows()) == 3
    assert capsys.readouterr().out == ""


def test_a_model_that_came_adapted_resumes(lymph_node):
    adapted = ttt.adapt(ttt.open_slide("in/a.tif"), lymph_node, REGION, "reinhard")
    runs = [ttt.run_cohort("predict", "in/a.tif", adapted, "out", region=REGION) for _ in range(2)]
    assert [run.slides[0].was_already_done for run in runs] == [False, True]


def test_shift_takes_an_open_slide_as_its_reference_and_ranks(lymph_node):
    run = ttt.run_cohort("shift", "in", lymph_node, "out", stride=96, reference=ttt.open_slide("in/a.tif"))
    assert run.slides[0].figures["dsm"] == 0 < run.slides[1].figures["dsm"]
    assert run.most_shifted_first == ["b.tif", "a.tif"] and run.ranking.is_file()


@pytest.mark.parametrize("command", QUICK)
def test_a_finished_slide_needs_no_engine_and_changes_no_byte(command, monkeypatch):
    keywords = {"region": REGION, **QUICK[command]}
    (first,) = ttt.run_cohort(command, "in/a.tif", "lymph-node", "out", precision="fp32", **keywords).done
    before = contents("out/a")
    monkeypatch.delattr(Engine, "__init__")
    for precision in ("fp32", None):
        (again,) = ttt.run_cohort(command, "in/a.tif", "lymph-node", "out", precision=precision, **keywords).done
        assert again.was_already_done and again.figures == first.figures
    (other,) = ttt.run_cohort(command, "in/a.tif", "lymph-node", "out", stride=16, **keywords).failed
    assert other.message.endswith("another stride: choose another out=, or pass overwrite=.")
    assert contents("out/a") == before


@pytest.mark.parametrize(
    ("command", "name"), [("context", "context.csv"), pytest.param("report", "report.html", marks=pytest.mark.slow)]
)
def test_a_changed_file_is_kept_and_made_again_and_other_labels_are_refused(lymph_node, command, name):
    def run_with_label(label):
        Path("a.geojson").write_text(json.dumps([feature(label, 100, 100, 130)]))
        return ttt.run_cohort(command, "in/a.tif", lymph_node, "out", annotations="a.geojson", **QUICK[command])

    path = run_with_label("tumour").done[0].folder / name
    whole = path.read_bytes()
    path.write_text("cut sho")
    assert not run_with_label("tumour").done[0].was_already_done
    assert path.read_bytes() == whole
    assert [kept.read_text() for kept in path.parent.glob("*.earlier-*")] == ["cut sho"]
    assert "labelling" in run_with_label("normal").failed[0].message


@pytest.mark.parametrize(("module", "function"), [(context, "run_sweep"), (report, "analyse")])
def test_an_unexpected_exception_fails_one_slide(lymph_node, monkeypatch, module, function):
    command = module.COMMAND.name

    def failing_once(*arguments, **keywords):
        patch.undo()
        raise ZeroDivisionError

    with monkeypatch.context() as patch:
        patch.setattr(module, function, failing_once)
        ttt.run_cohort(command, "in", lymph_node, "out", region=REGION, **QUICK[command])
    first, second = summary_rows(command=command)
    assert (first["status"], second["status"]) == ("failed", "done")
    assert "ZeroDivisionError" in first["error"]
    assert second["patches"] == str(len(ttt.predict(ttt.open_slide("in/b.tif"), lymph_node, REGION).boxes))


def test_raising_from_progress_cancels_the_run_and_keeps_what_was_finished(lymph_node):
    told = []

    def cancel_the_second(update):
        if told and update.done:
            raise InterruptedError

    given = ("context", "in", lymph_node, "out")
    with pytest.raises(InterruptedError):
        ttt.run_cohort(*given, region=REGION, centre=90, progress=cancel_the_second, on_outcome=told.append)
    assert [row["folder"] for row in summary_rows(command="context")] == ["a"]
    assert not json.loads(Path("out/b/context.json").read_text())["is_complete"]
    run = ttt.run_cohort(*given, region=REGION, centre=90)
    assert [slide.was_already_done for slide in run.done] == [True, False]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"command": "train"}, "no command 'train' for a cohort: choose from context, predict"),
        ({"slides": []}, "list of slides is empty"),
        ({"slides": 7}, "cannot hold a int: give paths"),
        ({"model": None}, "model= cannot be None: give a model's name"),
        ({"out": 7}, "out= cannot be 7"),
        ({"strid": 7}, "predict takes no strid=: choose from .*stride"),
        ({"layer": "layer1"}, "predict takes no layer="),
        ({"stride": 1.5}, "stride= cannot be 1.5: give a valid integer"),
        ({"region": (0, 0, 9, 9)}, r"region= cannot be a tuple: give Region\.box"),
        ({"region": REGION, "annotations": "in"}, "either region= or annotations="),
        ({"class_map": {"a": "tumour"}}, "give annotations= too"),
        ({"steps": 3}, "steps= is a setting of a method: name one with adapt="),
        ({"adapt": "magic"}, "no method 'magic'"),
        ({"device": "abacus"}, "device 'abacus' is not available"),
        ({"progress": True}, "progress= cannot be a bool"),
        ({"workers": 0}, "workers= must be 1 to"),
        ({"workers": 2, "scheduler": "somewhere"}, "either workers= or scheduler="),
        ({"workers": 2}, "loaded model cannot be sent to workers: store it with save_model"),
        ({"command": "context", "versus": "colorectal", "adapt": "auto"}, "both give the second model"),
    ],
)
def test_bad_input_is_one_error_before_any_work(lymph_node, change, message):
    with pytest.raises(ttt.Error, match=message):
        ttt.run_cohort(**{"command": "predict", "slides": "in", "model": lymph_node, "out": "out", **change})
    assert contents("out") == {}
