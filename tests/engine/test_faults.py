import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from distributed import Client

import wsi_engine
from tests import faults
from wsi_engine.engine.cluster import connect
from wsi_engine.engine.draft import Draft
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


def test_ctrl_c_leaves_no_process_and_no_complete_case(rig, tmp_path):
    command = [sys.executable, "-m", "wsi_engine", "run", rig.folder / "case", "--out", tmp_path, "--workers", "1"]
    run = psutil.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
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
    assert run("both").slides == alone.slides
    assert faults.contents(tmp_path / "both") == faults.contents(alone.folder)


def test_a_file_that_crashes_the_decoder_fails_alone(model, slides, tmp_path):
    def plant_crash():
        import ctypes

        from wsi_engine.slides.tiff_tiles import JpegTilePlane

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

        cluster.build = lambda: "other"

    with Client(n_workers=1, host="127.0.0.1", dashboard_address=None, set_as_default=False) as client:
        client.run(change_code)
        (address,) = client.nthreads()
        with pytest.raises(wsi_engine.InputError, match=f"{address} has another wsi-engine"):
            wsi_engine.run(slides, tmp_path / "out", model=model, client=client)
    assert not list(tmp_path.glob("out/measured/*/*.zarr"))


def test_a_late_worker_that_does_not_see_the_draft_does_no_work(tmp_path):
    claimed = Draft.claim(tmp_path / "drafts", "request")
    assert claimed.once("sum", sum, [1, 2]) == claimed.once("sum", sum, []) == 3
    assert Draft.claim(tmp_path / "drafts", "request") == claimed
    assert Draft.claim(tmp_path / "drafts", "other request").once("sum", sum, []) == 0
    with pytest.raises(wsi_engine.WsiEngineError, match="does not see"):
        claimed.once("sum", sum, [])


def test_a_draft_never_runs_code_from_the_disk(tmp_path):
    class Trap:
        def __reduce__(self):
            return shutil.rmtree, (tmp_path,)

    claimed = Draft.claim(tmp_path / "drafts", "request")
    claimed.once("task", int)
    (claimed.path / "done/task").write_bytes(pickle.dumps(Trap()))
    assert (claimed.once("task", int, "7"), tmp_path.exists()) == (7, True)
