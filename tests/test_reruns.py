"""Nothing is lost to a rerun, a refusal, a kill or a second process."""

import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cohort_support import run, small_slide, summary_rows
from support import damage_tile, write_slide

import napari_ttt as ttt
from napari_ttt.cohort.commands import context, predict
from napari_ttt.cohort.outcomes import SlideOutcome
from napari_ttt.cohort.summary import Summary
from napari_ttt.context.sweep import run_sweep
from napari_ttt.files import draft_in, require_writable

SWEEP = ["--centre", 90, "--region", 0, 0, 300, 300]


@pytest.fixture(autouse=True)
def slides(tmp_path, monkeypatch, nest):
    monkeypatch.chdir(tmp_path)
    small_slide(nest, "a.tif")
    small_slide(nest, "007.tif", left=600)


def contents(folder="out"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_refusal_or_a_missing_slide_changes_no_byte():
    assert run("a.tif", "007.tif", "--geojson") == 0
    Path("out/007/run.json").write_text("{")
    Path("007.tif").unlink()
    before = contents()
    assert run("a.tif", "007.tif", "--include-glass") == 1
    assert contents() == before


def test_a_damaged_slides_rerun_keeps_its_geojson(nest):
    whole = write_slide(Path("whole.tif"), nest.read(0, 0, 900, 900), downsamples=(1, 4), compression="zlib")
    torn = damage_tile(whole, 0, Path("torn.tif"))
    assert run(torn, "--geojson") == 0
    before = contents("out/torn")
    assert run(torn, "--geojson") == 0
    assert contents("out/torn") == before
    assert run(torn) == 0
    assert Path("out/torn/predictions.geojson").read_bytes() == before[Path("out/torn/predictions.geojson")]
    torn.write_bytes(whole.read_bytes())
    assert run(torn) == 0
    assert summary_rows()[0]["missing_patches"] == "0"
    assert set(before.values()) <= set(contents("out/torn").values())


def test_a_damaged_slides_sweep_is_made_again_once_it_is_whole(nest):
    whole = write_slide(Path("whole.tif"), nest.read(0, 0, 900, 900), downsamples=(1, 4), compression="zlib")
    torn = damage_tile(whole, 0, Path("torn.tif"))
    counts = []
    for _ in range(2):
        assert run(torn, "--centre", 94, command="context") == 0
        counts.append(int(summary_rows(command="context")[0]["patches"]))
        torn.write_bytes(whole.read_bytes())
    assert (
        counts[0] < counts[1] == len(ttt.predict(ttt.open_slide(whole), ttt.load_model("lymph-node"), stride=64).boxes)
    )


def test_a_users_own_geojson_is_kept():
    assert run("a.tif") == 0
    Path("out/a/predictions.geojson").write_text("my corrections")
    assert run("a.tif", "--geojson") == 0
    assert Path("out/a/predictions.earlier-1.geojson").read_text() == "my corrections"
    assert not Path("out/a/predictions.earlier-1.csv").exists()


def test_a_slide_that_was_copied_again_is_not_done(nest, capsys):
    pixels = nest.read(0, 600, 900, 900)
    holed = pixels.copy()
    holed[256:512, 256:768] = 0
    write_slide(Path("a.tif"), holed)
    assert run("a.tif") == run("a.tif", command="shift") == 0
    write_slide(Path("a.tif"), pixels)
    assert run("a.tif") == 1
    assert "if it was copied again" in capsys.readouterr().err
    assert run("a.tif", "--overwrite") == run("a.tif") == run("a.tif", out="fresh") == 0
    assert summary_rows() == summary_rows("fresh")


@pytest.mark.parametrize(("command", "kept"), [("report", "report.json"), ("context", "context-versus.csv")])
def test_a_lone_file_of_a_result_is_set_aside(command, kept):
    Path("out/a").mkdir(parents=True)
    Path("out/a", kept).write_text("mine")
    assert run("a.tif", "--region", 100, 100, 130, 130, command=command) == 0
    assert Path("out/a", kept.replace(".", ".earlier-1.")).read_text() == "mine"


def test_context_runs_again_after_ctrl_c(monkeypatch, capsys):
    sweeps = []

    def cancelling_the_second(start, model, runtime, progress, labels, keep):
        def cancel(step):
            if len(sweeps) == 2 and step.done:
                raise KeyboardInterrupt

        sweeps.append(start)
        return run_sweep(start, model, runtime, cancel, labels, keep)

    monkeypatch.setattr(context, "run_sweep", cancelling_the_second)
    assert run("a.tif", "007.tif", *SWEEP, command="context") == 130
    part = Path("out/007/context.csv").read_bytes()
    assert run("a.tif", "007.tif", *SWEEP, command="context") == 0
    assert "a.tif: Already done" in capsys.readouterr().out
    assert Path("out/007/cancelled/context.csv").read_bytes() == part
    assert json.loads(Path("out/007/context.json").read_text())["is_complete"]
    before = contents()
    assert run("a.tif", *SWEEP, "--fill", "white", command="context") == 1
    assert contents() == before


@pytest.mark.parametrize("command", ["context", "report"])
def test_the_precision_that_ran_is_told_and_a_rerun_accepts_it(command):
    model = ttt.load_model("lymph-node")
    model.network.needs_fp32 = True
    keywords = {"region": ttt.Region.box(0, 0, 150, 150), "device": "cpu", "precision": "bf16"}
    first, again = (ttt.run_cohort(command, "a.tif", model, "out", **keywords).slides[0] for _ in range(2))
    assert first.message.endswith("(CPU, fp32).")
    assert again.was_already_done


def test_a_second_command_waits_for_its_slide_and_replaces_nothing(monkeypatch, capsys):
    is_working, may_finish, write = threading.Event(), threading.Event(), predict.write_class_map

    def pausing_the_first(*arguments):
        if not is_working.is_set():
            is_working.set()
            assert may_finish.wait(60)
        write(*arguments)

    monkeypatch.setattr(predict, "write_class_map", pausing_the_first)
    with ThreadPoolExecutor(2) as threads:
        first = threads.submit(run, "a.tif")
        assert is_working.wait(60)
        assert run("007.tif") == run("a.tif", command="shift") == 0
        second = threads.submit(run, "a.tif", "--include-glass")
        while "Waiting for another predict" not in capsys.readouterr().err and not second.done():
            may_finish.wait(0.05)
        may_finish.set()
        assert (first.result(), second.result()) == (0, 1)
    assert json.loads(Path("out/a/run.json").read_text())["tissue_only"]
    assert [(row["folder"], row["status"]) for row in summary_rows()] == [("007", "done"), ("a", "done")]
    assert list(Path("out").rglob(".*")) == []


def test_writers_side_by_side_lose_no_row():
    def add(number):
        outcome = SlideOutcome(
            str(number), Path(f"{number}.svs"), Path(f"out/{number}"), "done", "", {"patches": number}
        )
        Summary(Path("out/predict-summary.csv"), "run.json", []).add([outcome])

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(add, range(40)))
    assert sorted(int(row["patches"]) for row in summary_rows()) == list(range(40))


def test_a_summary_that_a_spreadsheet_saved_keeps_its_rows_and_notes():
    assert run("a.tif", "007.tif") == 0
    before = summary_rows()
    path = Path("out/predict-summary.csv")
    header, *rows = path.read_text().replace(",", ";").replace(".", ",").replace(",tif", ".tif").splitlines()
    rows = [f"{rows[0].removeprefix('00')};check margin;", f"{rows[1]};;", ";;;total", ";;;mean"]
    path.write_text("\r\n".join([f"{header.upper()};Note;", *rows]), encoding="utf-8-sig")
    assert run("007.tif") == 0
    first, second, *own = ({name.lower(): cell for name, cell in row.items()} for row in summary_rows())
    assert [first, second] == [{**before[0], "note": "check margin"}, {**before[1], "note": ""}]
    assert [row["error"] for row in own] == ["total", "mean"]


@pytest.mark.slow
def test_a_killed_runs_draft_and_claim_go_and_a_live_draft_stays():
    assert run("a.tif") == 0
    Path("out/a/.draft-notes").mkdir()
    code = (
        "import os, pathlib; from napari_ttt.files import claimed, draft_in; folder = pathlib.Path('out/a')\n"
        "with claimed(folder, purpose='predict'), draft_in(folder): os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    assert len(list(Path("out").rglob(".*"))) == 3
    assert run("a.tif") == 0
    assert list(Path("out").rglob(".*")) == [Path("out/a/.draft-notes")]
    with draft_in(Path("out")) as live:
        require_writable(Path("out"))
        assert live.is_dir()
