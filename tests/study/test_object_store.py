import os
import shutil
import socket
import subprocess
import time

import pytest

import wsi_engine
from tests import faults
from wsi_engine import report
from wsi_engine.study.folder import ResultsFolder
from wsi_engine.synthetic.scn_writer import Scan, write_scn
from wsi_engine.viewer.desk import Desk
from wsi_engine.viewer.slide import Edit


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """A real S3 server on loopback, and the folder in which it keeps the bucket."""
    if not shutil.which("rclone"):
        pytest.skip("rclone is not installed")
    (tmp_path / "served/lab").mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    endpoint = "{}:{}".format(*address)
    settings = {"ENDPOINT_URL": f"http://{endpoint}", "ACCESS_KEY_ID": "key", "SECRET_ACCESS_KEY": "secret"}
    for name, value in (settings | {"EC2_METADATA_DISABLED": "true", "DEFAULT_REGION": "us-east-1"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    command = ["rclone", "serve", "s3", "--addr", endpoint, "--auth-key", "key,secret", tmp_path / "served"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        while server.poll() is None and socket.socket().connect_ex(address):
            time.sleep(0.05)
        yield tmp_path / "served/lab"
        server.kill()


@pytest.fixture
def limited_to_prefix(monkeypatch):
    """As credentials are that may list only lab/study."""
    s3fs = pytest.importorskip("s3fs")
    list_keys = s3fs.S3FileSystem._iterdir

    def checked(store, bucket, *arguments, prefix="", **keywords):
        if bucket == "lab" and not prefix.startswith("study/"):
            raise PermissionError("Access Denied")
        return list_keys(store, bucket, *arguments, prefix=prefix, **keywords)

    monkeypatch.setattr(s3fs.S3FileSystem, "_iterdir", checked)


def test_results_in_a_bucket_equal_those_on_a_disk(bucket, limited_to_prefix, client, model, tissue, tmp_path):
    write_scn(tmp_path / "case 1/a [1] #2.scn", [Scan.of_image(tissue[300:1200], 5, 5)])
    options = {"model": model, "client": client}
    local = wsi_engine.run(tmp_path / "case 1", tmp_path / "local", **options)
    remote = wsi_engine.run(tmp_path / "case 1", "s3://lab/study", scratch=tmp_path / "scratch", **options)
    assert remote.slides == local.slides
    assert faults.contents(bucket / "study") == faults.contents(local.folder)
    report(local.folder, client=client, merge_distance_um=20)
    report("s3://lab/study", scratch=tmp_path / "scratch", client=client, merge_distance_um=20)
    assert faults.contents(bucket / "study") == faults.contents(local.folder)
    desk = Desk(ResultsFolder("s3://lab/study", tmp_path / "scratch"))
    key = desk.study()["cases"][0]["first"]
    assert desk.opened(key).tile("classes", 2, 0, 0).startswith(b"\x89PNG")
    desk.edit(
        key, Edit(version=desk.slide(key)["slide"]["version"], action="remove", lasso=[(-9, -9), (9e3, 0), (0, 9e3)])
    )
    assert (desk.writer.wait(), desk.writer.error, desk.slide(key)["slide"]["figure"]) == (True, "", "0.0%")
    with pytest.raises(wsi_engine.InputError, match="cannot be reached"):
        report("s3://absent/study")
