import pytest

from tests.support import shared
from wsi_engine import InputError
from wsi_engine.slides.find import find_slides


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_cases_are_named_by_their_folder_below_the_input(tmp_path):
    touch(
        tmp_path / "in",
        "a.scn",
        "2020/p1/a.SCN",
        "2020/p1/._a.scn",
        "2020/p1/notes.docx",
        "p2/b.svs",
        "p2/x.zarr/0.tif",
    )
    (tmp_path / "in/p2/link.svs").symlink_to(tmp_path / "in/p2/b.svs")
    (tmp_path / "in/p2/loop").symlink_to(tmp_path / "in")
    found = find_slides([tmp_path / "in", tmp_path / "in/p2/b.svs"])
    assert [(slide.case, slide.name) for slide in found] == [
        ("2020/p1", "a.SCN"),
        ("in", "a.scn"),
        ("p2", "b.svs"),
    ]


def test_two_folders_are_never_one_case(tmp_path):
    touch(tmp_path, "x/p1/a.scn", "y/p1/b.scn")
    with pytest.raises(InputError, match="both be the case 'p1'"):
        find_slides([tmp_path / "x", tmp_path / "y"])


@pytest.mark.parametrize(("name", "cause"), [(".", "holds no slides"), ("absent", "does not exist")])
def test_an_input_without_slides_is_an_error(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        find_slides([tmp_path / name])


def test_a_dicom_series_is_one_slide():
    assert len(find_slides([shared("formats/slides/dicom-boxes")])) == 1
