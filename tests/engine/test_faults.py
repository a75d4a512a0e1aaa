import errno
import functools
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from distributed import Client

import wsi_engine
from tests import faults
from wsi_engine.engine.cluster import connect
from wsi_engine.slides.tiff_tiles import JpegTilePlane
from wsi_engine.stages import features
from wsi_engine.synthetic.scn_writer import Scan, write_scn


@pytest.fixture(scope="module")
def rig(model, tmp_path_factory):
    with faults.Rig(tmp_path_factory.mktemp("rig"), model) as rig:
        yield rig


@pytest.mark.parametrize("seed", range(len(faults.FAULTS)), ids=faults.FAULTS)
def test_the_same_command_gives_the_same_results_after_a_fault(rig, seed):
    if faults.FAULTS[seed] == "disk full" and not faults.can_mount():
        pytest.skip("only root can mount a small disk")
    _, differences, repeated = rig.trial(seed)
    assert not differences
    assert repeated < 0.1


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_ctrl_c_leaves_no_process_and_no_complete_case(rig, tmp_path, monkeypatch, method):
    monkeypatch.setenv("DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD", method)
    command = [sys.executable, "-m", "wsi_engine", "run", rig.folder / "case", "--out", tmp_path, "--workers", "1"]
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores Ctrl-C
    run = psutil.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    signal.signal(signal.SIGINT, before)
    while not list(tmp_path.glob("measured/.drafts/*/*/done/overview*")) and run.poll() is None:
        time.sleep(0.02)
    children = run.children(recursive=True)
    os.killpg(run.pid, signal.SIGINT)
    assert "Traceback" not in run.communicate(timeout=60)[1]
    assert run.returncode == 130
    assert children
    assert not [each for each in psutil.wait_procs(children, 5)[1] if each.status() != psutil.STATUS_ZOMBIE]
    assert ",incomplete," in (tmp_path / "cases.csv").read_text()


@pytest.fixture
def slides(tissue, tmp_path):
    for name in "abc":
        write_scn(tmp_path / f"case/{name}.scn", [Scan.of_image(tissue[400:1100, ord(name) * 5 :], 5, 5)])
    return tmp_path / "case"


def test_two_runs_into_one_folder(client, model, slides, tmp_path):
    def run(out, **options):
        return wsi_engine.run(slides, tmp_path / out, model=model, client=client, **options)

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda distance: run("both", merge_distance_um=distance), (None, None, 90)))
    alone = run("alone")
    assert run("both", merge_distance_um=50).slides == alone.slides
    assert faults.contents(tmp_path / "both") == faults.contents(alone.folder)


def test_a_file_that_crashes_the_decoder_fails_alone(model, slides, tmp_path):
    def plant_crash():
        import ctypes

        read = JpegTilePlane.read
        JpegTilePlane.read = lambda plane, box: ctypes.string_at(0) if plane.path.stem == "b" else read(plane, box)

    with connect(workers=2) as client:
        client.register_worker_callbacks(plant_crash)
        results = wsi_engine.run(slides, tmp_path / "out", model=model, client=client)
    assert [slide.status for slide in results.slides] == ["ok", "failed", "ok"]
    assert "b.scn kept crashing" in results.failed[0].message


def test_a_worker_with_other_code_is_named_before_any_work(model, slides, tmp_path):
    def change_code():
        from wsi_engine.engine import cluster

        cluster.code_hash = lambda: "other"

    with Client(n_workers=1, host="127.0.0.1", dashboard_address=None, set_as_default=False) as client:
        client.run(change_code)
        (address,) = client.nthreads()
        with pytest.raises(wsi_engine.InputError, match=f"{address} has another wsi-engine"):
            wsi_engine.run(slides, tmp_path / "out", model=model, client=client)
    assert not list(tmp_path.glob("out/measured/*/*.zarr"))


@pytest.fixture
def break_features(monkeypatch):
    """Let something happen each time that the features of b.scn have been stored."""

    def install(happening):
        @functools.wraps(extract := features.extract_features)
        def broken(workspace, survey, *arguments):
            extract(workspace, survey, *arguments)
            if survey.slide.version.path.stem == "b":
                happening(workspace.files)

        monkeypatch.setattr(features, "extract_features", broken)

    return install


def lose_a_chunk(files):
    (files.root / files.names()[-1]).unlink()


def test_a_lost_chunk_is_computed_again(client, model, slides, tmp_path, break_features):
    expected = wsi_engine.run(slides, tmp_path / "expected", model=model, client=client)
    lost = []
    break_features(lambda files: lost or lost.append(lose_a_chunk(files)))
    found = wsi_engine.run(slides, tmp_path / "out", model=model, client=client)
    assert lost
    assert faults.contents(found.folder) == faults.contents(expected.folder)


def test_storage_that_keeps_losing_chunks_gives_no_figure(client, model, slides, tmp_path, break_features):
    break_features(lose_a_chunk)
    with pytest.raises(wsi_engine.WsiEngineError, match="missing or damaged"):
        wsi_engine.run(slides, tmp_path / "out", model=model, client=client)
    assert wsi_engine.open_results(tmp_path / "out").cases[0].tumor_percent is None


def test_a_slide_that_runs_out_of_memory_fails_alone(client, model, slides, tmp_path, break_features):
    break_features(lambda _: np.empty(2**60, np.uint8))
    results = wsi_engine.run(slides, tmp_path / "out", model=model, client=client)
    assert [slide.status for slide in results.slides] == ["ok", "failed", "ok"]
    assert results.failed[0].message.startswith("b.scn needs more memory")


def test_a_network_that_runs_out_of_memory_does_not_blame_its_file():
    script = """
import numpy, psutil, resource, wsi_engine
glands, packed = wsi_engine.load_model("fast").model.glands, numpy.zeros((2400, 2400, 36), "uint8")
glands.extract_features(packed[:240, :240].copy())
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**26, -1))
glands.extract_features(packed)
"""
    failure = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False).stderr
    assert failure.strip().splitlines()[-1].startswith("MemoryError")


def test_too_few_file_handles_blame_neither_slide_nor_disk(client, model, slides, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    monkeypatch.setattr(JpegTilePlane, "read", refuse)
    with pytest.raises(wsi_engine.WsiEngineError, match="ulimit -n"):
        wsi_engine.run(slides, tmp_path / "out", model=model, client=client)
