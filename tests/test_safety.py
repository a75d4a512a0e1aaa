"""What a default run must never do to a computer that holds patient data."""

import asyncio
import errno
import fcntl
import json
import os
import ssl
import subprocess
import sys
import threading
import time
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import numpy as np
import psutil
import pytest
from distributed import Security, rpc

import wsi_engine
from wsi_engine.common import locks
from wsi_engine.engine.cluster import connect
from wsi_engine.models.file import Provenance, save_model
from wsi_engine.synthetic.scn_writer import Scan, write_scn


@pytest.fixture
def slides(tissue, tmp_path):
    write_scn(tmp_path / "Jane Doe/case/a.scn", [Scan.of_image(tissue[400:1000, 400:1200], 50, 70)])
    return tmp_path / "Jane Doe/case"


def test_no_command_contacts_anybody(slides, pairs, tmp_path):
    """With loopback alone, the kernel counts each try to reach further. `offline.py` runs every command."""
    isolate = ["unshare", "--map-root-user", "--net"]
    if sys.platform != "linux" or subprocess.run([*isolate, "true"], check=False).returncode:
        pytest.skip("no network namespace can be made here")
    (home := tmp_path / "home").mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.upper().startswith(("ORT_", "XDG_"))}
    script = [sys.executable, Path(__file__).with_name("offline.py"), slides, pairs]
    output = subprocess.check_output([*isolate, *script], cwd=tmp_path, env=environment | {"HOME": str(home)})
    tries = json.loads(output.splitlines()[-1])
    assert tries.pop("a try on purpose") == 1
    assert tries == dict.fromkeys(tries, 0)
    assert not list(home.iterdir())


def test_the_local_cluster_admits_nobody_without_its_key():
    async def identity(address, **arguments):
        async with rpc(address, connection_args=arguments, timeout=0.5) as remote:
            return await remote.identity()

    without_key = ssl.create_default_context()
    without_key.check_hostname, without_key.verify_mode = False, ssl.CERT_NONE
    another_key = Security.temporary().get_connection_args("client")["ssl_context"]
    another_key.verify_mode = ssl.CERT_NONE
    with connect(workers=1) as client:
        client.wait_for_workers(1)
        addresses = [client.scheduler.address, *client.nthreads()]
        for address in addresses:
            assert asyncio.run(identity(address, **client.security.get_connection_args("client")))
            for attempt in (
                identity(address.replace("tls://", "tcp://")),
                identity(address, ssl_context=without_key),
                identity(address, ssl_context=another_key),
            ):
                with pytest.raises((OSError, RuntimeError)):
                    asyncio.run(attempt)
        processes = [
            psutil.Process(pid) for pid in (client.run_on_scheduler(os.getpid), *client.run(os.getpid).values())
        ]
        listening = {each.laddr for one in processes for each in one.net_connections() if each.status == "LISTEN"}
        assert {host for host, _ in listening} == {"127.0.0.1"}
        for host, port in listening - {("127.0.0.1", int(address.rpartition(":")[2])) for address in addresses}:
            for page in ("health", "metrics", "json/identity.json", "info/main/logs.html"):
                with pytest.raises(HTTPError, match="404"):
                    build_opener(ProxyHandler({})).open(f"http://{host}:{port}/{page}")
        (scratch,) = client.run(lambda dask_worker: Path(dask_worker.local_directory).parents[1]).values()
        assert scratch.stat().st_mode & 0o077 == 0
    assert not scratch.exists()
    assert not any(process.is_running() for process in processes)


def test_the_local_cluster_ends_with_a_killed_client():
    script = "from wsi_engine.engine.cluster import connect\n"
    script += "with connect(workers=1) as client: client.wait_for_workers(1); print(flush=True); input()"
    with psutil.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        children = process.children(recursive=True)
        process.kill()
    assert len(children) >= 3
    assert not [each for each in psutil.wait_procs(children, 5)[1] if each.status() != psutil.STATUS_ZOMBIE]


def test_a_model_file_can_read_no_other_file(tmp_path):
    onnx = pytest.importorskip("onnx")
    model = wsi_engine.load_model("fast").model
    network = onnx.load_from_string(model.arrays["onnx"].tobytes())
    onnx.save(network, tmp_path / "network.onnx", save_as_external_data=True, location="secret")
    content = (tmp_path / "network.onnx").read_bytes()
    longer_length = content.replace(b"\x08location", b"\x88\x00location")
    for name, variant in {"a": content, "b": longer_length}.items():
        crafted = model.without_judge()
        crafted.arrays["onnx"] = np.frombuffer(variant, np.uint8)
        save_model(tmp_path / name, crafted, Provenance())
        with pytest.raises(wsi_engine.ModelError, match="refers to another file"):
            wsi_engine.load_model(tmp_path / name)


def test_tables_and_pages_hold_no_path_above_the_input(client, model, slides, tmp_path):
    (slides / "empty.scn").touch()
    (slides / "link.scn").symlink_to(tmp_path / "absent")
    (slides / "short.scn").write_bytes((slides / "a.scn").read_bytes()[:9000])
    (slides / "picture.tif").write_bytes(b"II*\x00" + bytes(99))
    results = wsi_engine.run(slides, tmp_path / "out", model=model, client=client)
    assert len(results.failed) == 4
    mailed = [*results.folder.glob("*.csv"), results.folder / "index.html", *results.folder.glob("reports/*")]
    assert len(mailed) == 6
    for path in mailed:
        assert not any(name in path.read_text("utf-8") for name in ("Jane", tmp_path.name)), path


def test_a_library_call_leaves_the_process_as_it_found_it(slides, pairs, tmp_path):
    script = f"""
import gc, logging, multiprocessing, os, random, signal, sys, warnings
import dask, numpy, psutil, wsi_engine
import distributed, sklearn.ensemble, sklearn.svm  # what importing these does is their own affair
[getattr(wsi_engine, name) for name in dir(wsi_engine)]

def state():
    loggers = logging.root, *map(logging.getLogger, ["wsi_engine", "distributed", "tifffile", "tornado"])
    return dict(
        environment=dict(os.environ), path=list(sys.path), folder=os.getcwd(), main=sys.modules["__main__"],
        logging=[(each.level, each.disabled, each.propagate, list(each.handlers)) for each in loggers],
        signals=[signal.getsignal(each) for each in signal.Signals], dask=repr(dask.config.config),
        children=psutil.Process().children(), collector=(gc.isenabled(), list(gc.callbacks), gc.get_freeze_count()),
        random=repr(numpy.random.get_state()),
        warnings=list(warnings.filters), streams=(sys.stdout, sys.stdout.errors, sys.stderr),
    )

before = state()
wsi_engine.segment(numpy.zeros((9, 9, 3), "uint8"), 0.5, "fast")
wsi_engine.run({str(slides)!r}, "out", model="fast", workers=1, progress=True)
assert multiprocessing.get_start_method(allow_none=True) is None  # scikit-learn settles it in a fit
wsi_engine.train({str(pairs)!r}, "lab.wsimodel", model="texture", mpp=0.5, workers=1)
print([name for name, value in state().items() if value != before[name]])
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ORT_")}
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True) == "[]\n"


@pytest.mark.parametrize("cause", [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_a_lock_holds_and_ends_with_its_holder(tmp_path, monkeypatch, cause):
    def refuse(*_):
        raise OSError(cause, os.strerror(cause))

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.2)
    events = []

    def take():
        with locks.locked(tmp_path / "a.lock"):
            events.append("second")

    with locks.locked(tmp_path / "a.lock"):
        (marker,) = tmp_path.glob("*.lease")
        left_behind = marker.read_bytes()
        (second := threading.Thread(target=take)).start()
        time.sleep(1.6)
        events.append("first")
    second.join()
    marker.write_bytes(left_behind)
    take()
    assert events == ["first", "second", "second"]
