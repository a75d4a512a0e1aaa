import pytest

from wsi_engine.synthetic.scn_writer import Scan, write_scn


@pytest.fixture(scope="module")
def slide(image, tmp_path_factory):
    """The module's `image` as a slide."""
    path = tmp_path_factory.mktemp("slide") / "a.scn"
    write_scn(path, [Scan.of_image(image, 40, 40)])
    return path
