import numpy as np
import openslide
import pytest
import tifffile
from imagecodecs import jpeg2k_encode

from tests.support import shared
from wsi_engine import SlideError
from wsi_engine.imaging.boxes import Box
from wsi_engine.slides.leica import leica_regions
from wsi_engine.slides.slide import Slide
from wsi_engine.slides.tiff_tiles import JpegTilePlane, TiffTilePlane
from wsi_engine.slides.view import Frame, View
from wsi_engine.synthetic.scn_writer import Scan, write_scn


@pytest.fixture(scope="module")
def two_regions(tissue, tmp_path_factory):
    path = tmp_path_factory.mktemp("slides") / "two.scn"
    write_scn(
        path,
        [Scan.of_image(tissue[:1203, :1501], 2001, 1403), Scan.of_image(tissue[500:, 700:1999], 2750, 3001)],
    )
    return path


def test_the_view_is_openslides_picture_from_the_bounds_with_gaps_unscanned(two_regions):
    view = View(Slide(two_regions), Frame.near(0.5, (0.5, 0.5)))
    assert view.regions == [Box(0, 0, 1501, 1203), Box(749, 1598, 2048, 2598)]
    expected = np.array(openslide.OpenSlide(two_regions).read_region((2001, 1403), 0, (2048, 2598)))
    expected[expected[..., 3] == 0] = 255, 255, 255, 0
    assert np.array_equal(view.read(view.extent), expected)


@pytest.mark.parametrize("name", [None, "prostate/panda-slide/biopsy.tiff", "formats/slides/CMU-1-Small-Region.svs"])
def test_direct_decoding_gives_openslides_pixels(two_regions, name):
    path = shared(name) if name else two_regions
    for direct, reference in zip(Slide(path).regions, Slide(path, direct=False).regions, strict=True):
        assert isinstance(direct.levels[0], JpegTilePlane)
        whole = direct.levels[0].extent
        assert np.array_equal(direct.levels[0].read(whole), reference.levels[0].read(whole))


def test_jpeg_2000_is_decoded_directly_and_a_damaged_tile_fails(tissue, tmp_path):
    rgb, path = tissue[500:980, 600:1080], tmp_path / "a.svs"
    tiles = [jpeg2k_encode(rgb[tile.slices], 40, codecformat="j2k") for tile in Box.of_shape(rgb.shape).blocks(240)]
    layout = {"shape": rgb.shape, "dtype": "uint8", "tile": (240, 240), "photometric": "rgb", "compression": 33005}

    def level(tiles, *, direct=True):
        tifffile.imwrite(path, iter(tiles), **layout, description="Aperio|MPP = 0.5", metadata=None)
        return Slide(path, direct=direct).regions[0].levels[0]

    whole = Box.of_shape(rgb.shape)
    assert isinstance(level(tiles), TiffTilePlane)
    assert np.array_equal(level(tiles).read(whole), level(tiles, direct=False).read(whole))
    level([tiles[0][: len(tiles[0]) // 2], *tiles[1:]])
    with pytest.raises(SlideError, match="cannot be read"):
        View(Slide(path), Frame((1, 1), (0.5, 0.5))).read(whole)


@pytest.mark.parametrize("direct", [True, False])
@pytest.mark.parametrize("downsample", [(0.7, 0.7), (2, 2), (1.37, 2.9), (4, 4), (5.5, 5.5)])
def test_a_pixel_does_not_depend_on_the_read(two_regions, direct, downsample):
    view = View(Slide(two_regions, direct=direct), Frame(downsample, (0.5, 0.5)))
    whole, random = view.read(view.extent), np.random.default_rng(0)
    for _ in range(5):
        box = Box(0, 0, 190, 170).shift(*random.integers(np.subtract(view.extent[2:], 190)).tolist())
        assert np.array_equal(view.read(box), whole[box.slices])


def test_nearly_whole_ratios_are_made_whole_and_keep_the_true_size():
    assert Frame.near(0.5, (0.2527, 0.2527)).downsample == (2, 2)
    assert Frame.near(0.5, (0.486, 0.486)).mpp == (0.486, 0.486)
    assert Frame.near(0.5, (0.46, 0.25)).mpp == pytest.approx((0.5, 0.5))


@pytest.mark.parametrize(
    ("pixels_per_cm", "cause"), [(28, "outside"), (40_000, "Leica header says 0.5"), (None, "no pixel size")]
)
def test_a_doubtful_pixel_size_is_never_guessed(tissue, tmp_path, pixels_per_cm, cause):
    write_scn(tmp_path / "a.scn", [Scan.of_image(tissue[:300, :300], 9, 9)])
    with tifffile.TiffFile(tmp_path / "a.scn", mode="r+") as tiff:
        for tag in ("XResolution", "YResolution") if pixels_per_cm else ("ResolutionUnit",):
            tiff.pages[1].tags[tag].overwrite((pixels_per_cm, 1) if pixels_per_cm else 1)
    with pytest.raises(SlideError, match=f"a.scn.*{cause}.*--mpp"):
        Slide(tmp_path / "a.scn").pixel_size()
    assert Slide(tmp_path / "a.scn").pixel_size(0.49) == (0.49, 0.49)


def test_real_leica_headers():
    headers = shared("formats/scn-xml")
    assert [region[:2] for region in leica_regions((headers / "Leica-1.xml").read_text())] == [([3, 4, 5, 6, 7], 0.5)]
    assert [region.mpp for region in leica_regions((headers / "Leica-2.xml").read_text())] == [0.25] * 4
    assert leica_regions((headers / "Leica-Fluorescence-1.xml").read_text()) == []
