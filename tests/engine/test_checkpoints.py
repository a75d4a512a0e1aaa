import json
import pickle
import shutil

import numpy as np
import pytest
import shapely

import wsi_engine
from wsi_engine.common.plain import from_plain, to_plain
from wsi_engine.engine.checkpoints import WorkFolder
from wsi_engine.engine.slide import survey_slide
from wsi_engine.results.checksums import CheckedFolder
from wsi_engine.stages.outline import BlockOutlines
from wsi_engine.stages.survey import Survey
from wsi_engine.synthetic.scn_writer import Scan, write_scn


def count(*values: int) -> int:
    return len(values)


def write(files: CheckedFolder, name: str, content: bytes) -> None:
    files.write(name, content)


def read(files: CheckedFolder, name: str) -> str:
    return files.read(name).decode()


@pytest.fixture
def folder(tmp_path):
    return WorkFolder.claim(tmp_path / "work", "request")


def test_a_task_is_done_once_for_each_request(folder):
    assert folder.run("task", count, 1, 2).value == folder.run("task", count).value == 2
    assert WorkFolder.claim(folder.path.parent, "request") == folder
    assert WorkFolder.claim(folder.path.parent, "other request").run("task", count).value == 0
    with pytest.raises(wsi_engine.WsiEngineError, match="does not see"):
        folder.run("task", count)


def test_a_task_sees_the_files_of_those_that_it_waits_for(folder):
    files = CheckedFolder(folder.path, {})
    written = folder.run("write", write, files, "a", b"text")
    assert folder.run("read", read, files, "a", reads=[written]).value == "text"
    (folder.path / "a").unlink()
    assert folder.run("write", write, files, "a", b"text") == written
    assert (folder.path / "a").exists()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return shutil.rmtree, (self.path,)


@pytest.mark.parametrize("content", [b"", bytes(99), b"[]", b'{"value": "text", "written": {}}', "trap"])
def test_anything_but_a_checkpoint_is_computed_again(folder, content):
    folder.run("task", count)
    (path,) = folder.path.glob("done/*")
    assert json.loads(path.read_bytes()) == {"value": 0, "written": {}}
    path.write_bytes(pickle.dumps(Trap(folder.path)) if content == "trap" else content)
    assert (folder.run("task", count, 1).value, path.exists()) == (1, True)


def test_values_come_back_with_their_types(client, tissue, tmp_path):
    write_scn(tmp_path / "a.scn", [Scan.of_image(tissue[:600], 5, 5)])
    survey = survey_slide(client, tmp_path / "a.scn", 0.5, None)
    outlines = BlockOutlines(np.array([shapely.box(0, 0, 1.5, 2)]), encoded=["name"])
    for value, kind in ((survey, Survey), ({"Tumor": outlines}, dict[str, BlockOutlines])):
        assert repr(from_plain(to_plain(value), kind)) == repr(value)
    assert json.loads(to_plain(survey))["slide"]["extent"] == {"left": 0, "top": 0, "right": 2000, "bottom": 600}
