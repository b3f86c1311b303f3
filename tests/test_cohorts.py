import functools
import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import distributed
import numpy as np
import psutil
import pytest
from cohort_support import run, small_slide, summary_rows
from support import damage_tile, feature, plain_patches, write_patches, write_slide

import napari_ttt as ttt
from napari_ttt.cohort.cluster import Cluster, claim_one, connected, spread
from napari_ttt.slides.cohort import list_slides


@pytest.fixture
def cohort(tmp_path, nest, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("slides/deeper").mkdir(parents=True)
    for number, name in enumerate(["a.tiff", "=b.TIF", "deeper/c.tiff"]):
        write_slide(Path("slides", name), nest.read(300 * number, 600, 600, 500))
    return Path("slides")


def summary(out="out", command="predict"):
    return {row["folder"]: row for row in summary_rows(out, command)}


def tables(out):
    return {path.relative_to(out): path.read_bytes() for path in Path(out).rglob("*.csv")}


def test_a_folder_ends_in_one_table_with_its_bad_slide(cohort, lymph_node):
    (cohort / "broken.svs").write_text("hello")
    for other in ("notes.docx", "a.png", "._a.tiff"):
        (cohort / other).write_text("not a slide")
    assert run(cohort) == 1
    rows = summary()
    assert {name: row["status"] for name, row in rows.items()} == {
        "'=b": "done",
        "a": "done",
        "broken": "failed",
        "c": "done",
        "": "skipped",
    }
    assert "not a slide" in rows["broken"]["error"]
    expected = ttt.predict(ttt.open_slide(cohort / "a.tiff"), lymph_node, stride=64)
    assert int(rows["a"]["patches"]) == len(expected.labels)
    assert float(rows["a"]["percent_tumour"]) == pytest.approx(100 * expected.labels.mean(), abs=1e-3)
    shutil.copy(cohort / "a.tiff", cohort / "broken.svs")
    assert run(cohort / "broken.svs") == 0
    assert summary() == {**rows, "broken": {**rows["a"], "folder": "broken", "slide": "broken.svs"}}


@pytest.mark.parametrize(
    "text",
    [
        "path,mpp\na.tiff,0.6\ndeeper/c.tiff,\n",
        "﻿Batch 4\r\n\r\nCase;PATH;µm/px\r\n1;a.tiff;0,6\r\n;;\r\n2;deeper\\c.tiff;\r\n1;a.tiff;0,6\r\n",
        "MPP\t Path \n0.6\t./a.tiff\n\tdeeper/c.tiff",
    ],
)
def test_a_list_gives_each_slides_scale(cohort, text):
    (cohort / "list.csv").write_text(text, encoding="utf-8")
    assert run(cohort / "list.csv") == 0
    assert {name: row["mpp"] for name, row in summary().items()} == {"a": "0.6", "c": "0.5"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,mpp\na.tiff,1,5\n", "Line 2 .* more cells"),
        ("path,mpp\na.tiff,0.5\na.tiff,0.25\n", "both 0.5 and 0.25"),
        ("path,pixel size\na.tiff,0.5\n", "name it mpp"),
        ("path,mpp\n", "holds no slides"),
        ("path,mpp\n,0.5\n", "lacks a path"),
    ],
)
def test_an_ambiguous_list_is_refused(tmp_path, text, message):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(ttt.Error, match=message):
        list_slides([tmp_path / "list.csv"])


def test_a_mistyped_row_fails_alone(cohort):
    (cohort / "list.csv").write_text("path,mpp\na.tiff,20x\nnowhere.svs,0.5\ndeeper/c.tiff,0.5\n")
    assert run(cohort / "list.csv", command="shift") == 1
    rows = summary(command="shift")
    assert "'20x', is no number" in rows["a"]["error"] and "does not exist" in rows["nowhere"]["error"]
    assert rows["c"]["verdict"] == json.loads(Path("out/c/shift.json").read_text())["verdict"]


def test_dicom_folders_are_slides_of_a_cohort(data, tmp_path):
    shutil.copytree(data / "slides/dicom-cmu1", tmp_path / "case")
    shutil.copy(data / "slides/boxes.tiff", tmp_path)
    assert [each.path.name for each in list_slides([tmp_path])] == ["boxes.tiff", "case"]
    assert [each.path for each in list_slides([tmp_path / "case"])] == [tmp_path / "case"]


@pytest.mark.parametrize(
    ("command", "table", "record"), [("predict", "predictions.csv", "run.json"), ("shift", "shift.csv", "shift.json")]
)
def test_a_rerun_skips_only_what_is_whole(cohort, capsys, command, table, record):
    assert run(cohort, "--precision", "fp32", command=command) == 0
    first = tables("out")
    Path("out/a", table).write_text("cut sho")
    Path("out/c", record).write_text("{")
    capsys.readouterr()
    assert run(cohort, "--precision", "fp32", command=command) == 0
    assert [line.partition(":")[0] for line in capsys.readouterr().out.splitlines() if "Already" in line] == ["=b.TIF"]
    assert tables("out").items() >= first.items()
    assert next(Path("out/a").glob("*.earlier-1.csv")).read_text() == "cut sho"


@pytest.mark.parametrize(
    ("command", "change", "cause"),
    [
        ("predict", ["--mpp", "0.6"], "µm/px"),
        ("predict", ["--adapt", "reinhard"], "adaptation"),
        ("predict", ["--region", "0", "0", "300", "300"], "region"),
        ("predict", ["--include-glass"], "choice of tissue"),
        ("shift", ["--layer", "layer1"], "layer"),
        ("shift", ["--reference", "slides/deeper/c.tiff"], "reference"),
    ],
)
def test_other_settings_are_neither_skipped_nor_overwritten(cohort, capsys, command, change, cause):
    assert run(cohort / "a.tiff", command=command) == 0
    first = tables("out")
    assert run(cohort / "a.tiff", *change, command=command) == 1
    assert f"another {cause}:" in capsys.readouterr().err
    assert tables("out") == first
    assert run(cohort / "a.tiff", *change, "--overwrite", command=command) == 0
    assert run(cohort / "a.tiff", *change, command=command) == 0


def test_a_rerun_adds_what_was_lacking(cohort, nest):
    whole = write_slide(cohort / "d.tiff", nest.read(0, 0, 900, 900), downsamples=(1, 4), compression="zlib")
    torn = damage_tile(whole, 0, Path("d.tiff"))
    assert run(torn) == 0 and summary()["d"]["missing_patches"] != "0"
    assert run(shutil.copy(whole, torn)) == 0 and summary()["d"]["missing_patches"] == "0"
    assert run(torn, "--geojson") == 0 and Path("out/d/predictions.geojson").exists()


@pytest.mark.slow
def test_local_workers_give_the_same_results_errors_and_notes(cohort, nest, capsys):
    (cohort / "broken.svs").write_text("hello")
    Path("drawn").mkdir()
    for name in ("a", "c"):
        Path(f"drawn/{name}.geojson").write_text(json.dumps([feature("tumour", 0, 0, 400), feature("fat", 450, 0, 99)]))
    small_slide(nest, cohort / "unscaled.tiff", mpp=None)
    options = [cohort, "--annotations", "drawn"]
    assert run(*options, command="shift", out="here") == 1
    here = capsys.readouterr().err
    assert run(*options, "--workers", 2, command="shift", out="there") == 1
    there = capsys.readouterr().err
    assert tables("there") == tables("here")
    assert "pass --missing-mpp" in summary("there", "shift")["unscaled"]["error"]
    assert there.count("or --class-map: fat") == here.count("or --class-map: fat") == 2


@pytest.mark.slow
def test_context_and_report_run_on_a_scheduler_and_resume(cohort, nest, lymph_node):
    write_patches(Path("patches"), plain_patches(nest, lymph_node, np.array([[400, 900, 186, 186]])))
    sweep = ["context", [cohort / "a.tiff", "patches"], "lymph-node"]
    report = ["report", [cohort / "a.tiff", "lost.svs"], "lymph-node", "there"]
    region = ttt.Region.box(100, 100, 130, 130)
    ttt.run_cohort(*sweep, "here", centre=90)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **loopback) as cluster:
        address = cluster.scheduler_address
        updates = []
        swept = ttt.run_cohort(*sweep, "there", centre=90, scheduler=address, progress=updates.append)
        assert tables("there") == tables("here")
        assert [slide.folder for slide in swept.done] == [Path("there/a"), Path("there/patches")]
        assert updates[-1][1:3] == (2, 2)
        first, again = (ttt.run_cohort(*report, region=region, scheduler=address) for _ in range(2))
    assert [slide.status for slide in first.slides] == ["done", "failed"]
    assert [run.done[0].was_already_done for run in (first, again)] == [False, True]
    assert Path("there/a/report.html").is_file()


@pytest.mark.slow
def test_a_local_cluster_listens_on_loopback_and_only_with_its_keys():
    with connected(Cluster(workers=1)) as client:
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        addresses = {
            each.laddr.ip for process in family for each in process.net_connections() if each.status == "LISTEN"
        }
        assert addresses == {"127.0.0.1"}
        assert client.scheduler.address.startswith("tls://")


@pytest.mark.slow
def test_a_worker_killed_mid_run_costs_no_slide(cohort, nest):
    for number in range(5):
        write_slide(cohort / f"more-{number}.tiff", nest.read(0, 100 * number, 1400, 1000))
    assert run(cohort, out="here") == 0
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, **loopback) as cluster, ThreadPoolExecutor(1) as thread:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, "--no-nanny"]
        command += ["--nthreads", "1", "--host", "127.0.0.1", "--no-dashboard"]
        workers = [subprocess.Popen([*command, "--name", name], cwd="/", stderr=subprocess.DEVNULL) for name in "ab"]
        try:
            cluster.wait_for_workers(2, timeout=60)
            (victim,) = (each for each in cluster.scheduler.workers.values() if each.name == "a")
            status = thread.submit(run, cohort, "--scheduler", cluster.scheduler_address, out="there")
            while not (victim.processing and list(Path("there").glob("*/run.json"))):
                assert not status.done()
                time.sleep(0.005)
            workers[0].kill()
            assert status.result(timeout=120) == 0
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert tables("there") == tables("here")


@pytest.mark.slow
def test_a_slide_that_kills_its_workers_fails_alone():
    prepare = functools.partial(eval, "lambda number: __import__('os')._exit(1) if number == 7 else 2 * number", {})
    found = dict(spread(prepare, [6, 7, 8], Cluster(workers=1)))
    assert (found[6], found[8]) == (12, 16) and "died each time" in str(found[7])


@pytest.mark.slow
def test_an_adaptive_cluster_with_no_workers_gets_work():
    prepare = functools.partial(eval, "lambda number: 2 * number", {})
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, threads_per_worker=1, **loopback) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=50)
        found = dict(spread(prepare, [1, 2, 3], Cluster(scheduler=cluster.scheduler_address)))
    assert found == {1: 2, 2: 4, 3: 6}


@pytest.mark.slow
def test_a_lost_scheduler_is_one_error_and_finished_slides_stay(cohort, monkeypatch, capsys):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, **loopback) as cluster,
    ):

        def closing_after_one(*arguments):
            results = spread(*arguments)
            yield next(results)
            cluster.close()
            yield from results

        monkeypatch.setattr("napari_ttt.cohort.runner.spread", closing_after_one)
        assert run(cohort, "--scheduler", cluster.scheduler_address) == 1
    (line,) = (line for line in capsys.readouterr().err.splitlines() if line.startswith("napari-ttt"))
    assert "scheduler was lost" in line
    assert {name: row["status"] for name, row in summary().items()} == {"'=b": "done"}


def test_linked_folders_are_followed_once(cohort, tmp_path):
    Path("linked").mkdir()
    Path("linked/case").symlink_to(tmp_path / "slides/deeper")
    Path("linked/loop").symlink_to(tmp_path / "linked")
    assert [each.path.as_posix() for each in list_slides([Path("linked")])] == ["linked/case/c.tiff"]


@pytest.mark.slow
def test_workers_share_out_the_gpus(tmp_path):
    code = "import sys, pathlib, napari_ttt.cohort.cluster as c; c.claim_one('xy', pathlib.Path(sys.argv[1]))"
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)  # its claim ends with it
    assert np.array_equal([claim_one("xy", tmp_path) for _ in range(5)], [0, 1, 0, 1, 0])
