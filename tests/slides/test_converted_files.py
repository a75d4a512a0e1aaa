"""Generated tissue, written as converters and other scanners leave it, reads as the same pixels."""

import io
import os
import shutil

import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image, ImageCms

import wsi_engine
from tests.support import shared
from wsi_engine import SlideError
from wsi_engine.engine.cluster import connect, read_headers
from wsi_engine.slides.find import find_slides
from wsi_engine.slides.slide import Slide
from wsi_engine.slides.view import Frame, View

SIZE = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
NO_SIZE = {"resolution": None, "resolutionunit": None}
GRAY = {"photometric": "minisblack"}
APERIO = "Aperio Image Library v11.2.1\r\n1200x800 (128x128) JPEG/RGB Q=70|AppMag = 20|MPP = 0.5"


@pytest.fixture(scope="module")
def rgb(tissue):
    return np.ascontiguousarray(tissue[300:1100, 400:1600])


def reduced(rgb, factor):
    return np.asarray(Image.fromarray(rgb).reduce(factor))


def tags(mpp=0.5, **changes):
    size = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "centimeter"}
    return {"tile": (128, 128), "photometric": "rgb", "metadata": None} | size | changes


def write(path, *images):
    with tifffile.TiffWriter(path) as tiff:
        for data, options in images:
            tiff.write(data, **options)
    return path


def planes(rgb):
    return rgb.transpose(2, 0, 1)


def padded(rgb, own_spacing=True, **changes):
    for factor in (1, 2, 4):
        level = reduced(rgb, factor)
        level = np.pad(level, ((0, -len(level) % 128), (0, -level.shape[1] % 128), (0, 0)), "reflect")
        yield level, tags(0.5 * factor**own_spacing, subfiletype=int(factor > 1), **changes)


def with_holes(rgb):
    level = reduced(rgb, 4)
    tiles = (level[y : y + 128, x : x + 128] if x < 128 else None for y in (0, 128) for x in (0, 128, 256))
    aperio = {"description": APERIO, "compression": "jpeg"}
    return [(rgb, tags(**aperio)), (tiles, tags(2, shape=level.shape, dtype="uint8", **aperio))]


def sized(size, unit="µm", **more):
    return {f"PhysicalSize{axis}{key}": value for axis in "XY" for key, value in (("", size), ("Unit", unit))} | more


WAYS = {
    "size in nm.ome.tif": lambda rgb: [(rgb, tags(metadata=sized(500, "nm"), **NO_SIZE))],
    "size in mm, against the tags.ome.tif": lambda rgb: [(rgb, tags(0.25, metadata=sized(0.0005, "mm")))],
    "label and overview first.ome.tif": lambda rgb: [
        (rgb[:300, :300], tags(metadata=SIZE | {"Name": "a.svs - label image"})),
        (rgb[:200, :500], tags(metadata=sized(8))),
        (rgb, tags(metadata=SIZE)),
    ],
    "levels as images.ome.tif": lambda rgb: [(rgb, tags(metadata=SIZE)), (reduced(rgb, 4), tags(metadata={}))],
    "levels as images with sizes.ome.tif": lambda rgb: [
        (reduced(rgb, factor), tags(metadata=sized(factor / 2))) for factor in (1, 4)
    ],
    "three pages.ome.tif": lambda rgb: [
        (planes(rgb), tags(metadata=SIZE | {"axes": "CYX"}, subifds=1, compression="zlib", **GRAY)),
        (planes(reduced(rgb, 4)), tags(subfiletype=1, compression="zlib", **GRAY)),
    ],
    "focal planes.ome.tif": lambda rgb: [(np.stack([rgb // 2, rgb, rgb // 2]), tags(metadata=SIZE | {"axes": "ZYXS"}))],
    "jpeg 2000.ome.tif": lambda rgb: [(rgb, tags(metadata=SIZE, compression=33004))],
    "jpeg xl.tif": lambda rgb: [(rgb, tags(compression="jpegxl"))],
    "oblong tiles.ome.btf": lambda rgb: [(rgb, tags(metadata=SIZE, tile=(64, 256), compression="jpeg"))],
    "separate planes.tif": lambda rgb: [(planes(rgb), tags(planarconfig="separate"))],
    "separate strips.tif": lambda rgb: [(planes(rgb), tags(planarconfig="separate", tile=None))],
    "12 bits.tif": lambda rgb: [(rgb * np.uint16(16), tags())],
    "16 bits in strips.tif": lambda rgb: [(rgb * np.uint16(257), tags(tile=None))],
    "padded.tif": padded,
    "padded jpeg.tif": lambda rgb: padded(rgb, compression="jpeg"),
    "padded, with one spacing.tif": lambda rgb: padded(rgb, own_spacing=False),
    "holes.svs": with_holes,
}


def assert_shows(path, rgb):
    slide = Slide(path)
    assert (len(slide.regions), slide.pixel_size()) == (1, pytest.approx((0.5, 0.5)))
    for factor in (1, 4):
        view, expected = View(slide, Frame((factor, factor), (0.5, 0.5))), reduced(rgb, factor)
        found = view.read(view.extent)[: len(expected), : expected.shape[1], :3]
        assert np.abs(found - expected.astype(int)).mean() < 6


@pytest.mark.parametrize("name", WAYS)
def test_each_way_of_writing_gives_the_same_pixels(rgb, tmp_path, name):
    assert_shows(write(tmp_path / name, *WAYS[name](rgb)), rgb)


@pytest.mark.parametrize("is_composite", [False, True])
def test_imagej_states_its_own_unit(rgb, tmp_path, is_composite):
    data, axes = (planes(rgb), "CYX") if is_composite else (rgb, "YXS")
    tifffile.imwrite(
        tmp_path / "a.tif", data, imagej=True, resolution=(2, 2), metadata={"unit": "micron", "axes": axes}
    )
    assert_shows(tmp_path / "a.tif", rgb)


def test_the_jpeg_stream_decides_its_color_space(rgb, tmp_path):
    with tifffile.TiffFile(write(tmp_path / "a.tif", (rgb, tags(compression="jpeg"))), mode="r+b") as tiff:
        tiff.pages[0].tags["PhotometricInterpretation"].overwrite(tifffile.PHOTOMETRIC.RGB)
    assert_shows(tmp_path / "a.tif", rgb)


def test_a_level_of_whole_tiles_is_not_taken_for_a_padded_one(rgb, tmp_path):
    square = rgb[:768, :768]
    assert_shows(write(tmp_path / "a.tif", (square, tags()), (reduced(square, 3), tags(subfiletype=1))), square)


def test_each_scene_is_a_region(rgb, tmp_path):
    scenes = (rgb[:, :700], tags(metadata=SIZE)), (reduced(rgb[:, 700:], 2), tags(metadata=sized(1)))
    view = View(Slide(write(tmp_path / "a.ome.tif", *scenes)), Frame((2, 2), (0.5, 0.5)))
    found = np.hstack([view.read(region)[..., :3] for region in view.regions])
    assert np.abs(found - reduced(rgb, 2).astype(int)).max() <= 1


def test_a_sparse_tiff_keeps_its_corner(rgb, tmp_path):
    path = write(tmp_path / "a.tif", (rgb, tags(compression="zlib")))
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        tiff.pages[0].tags["TileByteCounts"].overwrite((0,) * 10 + tiff.pages[0].databytecounts[10:])
    assert Slide(path).bounds == (0, 0, 1200, 800)


@pytest.mark.parametrize(
    ("name", "images", "cause"),
    [
        ("a.ome.tif", lambda rgb: [(rgb, tags(metadata=SIZE | {"Name": "macro"}))], "only a label or an overview"),
        ("a.vsi", lambda rgb: [(rgb, tags())], "Convert it to an OME-TIFF"),
        ("a.tif", lambda rgb: [(rgb, tags()), (rgb[:700], tags())], "does not say which are scans"),
        ("a.tif", lambda rgb: [(rgb, tags()), (rgb, tags())], "stack of images"),
        ("a.tif", lambda rgb: [(rgb[..., 0], tags(**GRAY))], "not red, green and blue"),
        ("a.ome.tif", lambda rgb: [(reduced(rgb, each), tags(metadata=SIZE)) for each in (1, 4)], "reduced copy"),
    ],
)
def test_what_is_in_doubt_is_refused(rgb, tmp_path, name, images, cause):
    with pytest.raises(SlideError, match=cause):
        Slide(write(tmp_path / name, *images(rgb)))


def test_a_tenfold_error_in_the_pixel_size_is_questioned(rgb, tmp_path):
    slide = Slide(write(tmp_path / "a.tif", (rgb, tags(0.0501))))
    with pytest.raises(SlideError, match="Give the true size"):
        slide.pixel_size()
    assert slide.pixel_size(0.5) == (0.5, 0.5)


def test_the_preview_of_a_mrxs_is_not_measured(rgb, tmp_path):
    Image.fromarray(rgb).save(tmp_path / "a.mrxs", "JPEG")
    with pytest.raises(SlideError, match="lacks its data"):
        Slide(tmp_path / "a.mrxs")


def test_nothing_that_looks_like_a_slide_is_passed_over(rgb, tmp_path):
    for name in ("a.qptiff", "b.ome.btf", "c", "d.scan", "e.scn.part"):
        write(tmp_path / name, (rgb[:128, :128], tags()))
    for name in ("b.isyntax", "f.isyntax", "notes.txt"):
        (tmp_path / name).write_text("<DataObject/>")
    assert [each.name for each in find_slides(tmp_path)] == ["a.qptiff", "b.ome.btf", "c", "d.scan", "f.isyntax"]
    with pytest.raises(SlideError, match="isyntax2raw"):
        Slide(tmp_path / "f.isyntax")


def test_dicom_needs_no_extension(tmp_path):
    for number, path in enumerate(shared("formats/slides/dicom-boxes").glob("*.dcm")):
        shutil.copy(path, tmp_path / f"1.2.{number}")
    (found,) = find_slides(tmp_path)
    assert len(found.series) > 1
    assert Slide(found.path).vendor == "dicom"


@pytest.mark.parametrize(("width", "weights"), [(1200, [1, 0]), (600, [1, 1])])
def test_a_slide_beside_its_conversion_counts_once(rgb, client, model, tmp_path, width, weights):
    (tmp_path / "case").mkdir()
    write(tmp_path / "case/a.svs", (rgb, tags(description=APERIO, compression="jpeg")))
    write(tmp_path / "case/a.svs.ome.tif", (rgb[:, :width], tags(metadata=SIZE)))
    results = wsi_engine.run(tmp_path / "case", tmp_path / "out", model=model, client=client)
    assert [slide.weight for slide in results.slides] == weights


def test_an_ome_zarr_slide_fails_with_the_name_of_its_converter(rgb, client, model, tmp_path):
    (tmp_path / "case/b.ome.zarr").mkdir(parents=True)
    (tmp_path / "case/b.ome.zarr/.zattrs").write_text('{"bioformats2raw.layout": 3}')
    write(tmp_path / "case/a.tif", (rgb, tags()))
    results = wsi_engine.run(tmp_path / "case", tmp_path / "out", model=model, client=client)
    assert (results.cases[0].status, "raw2ometiff" in results.failed[0].message) == ("incomplete", True)
    shutil.copytree(tmp_path / "out" / results.slides[0].zarr, tmp_path / "case/maps.zarr")
    write(tmp_path / "case/b.ome.tif", (rgb, tags(metadata=SIZE)))
    assert [each.name for each in find_slides(tmp_path / "case")] == ["a.tif", "b.ome.tif"]


def test_a_ventana_slide_counts_from_the_corner_of_the_whole_image(rgb, tmp_path):
    joint = '<TileJointInfo Direction="{}" Tile1="{}" Tile2="{}" OverlapX="0" OverlapY="0" Confidence="99"/>'
    joints = "".join(joint.format(*each) for each in (("RIGHT", 1, 2), ("UP", 2, 3), ("RIGHT", 4, 3), ("UP", 1, 4)))
    area = 'AOIScanned="1" Width="128" Height="128" NumRows="2" NumCols="2" Pos-X="256" Pos-Y="0"'
    origin = '<AoiOrigin><AOI0 OriginX="256" OriginY="0"/></AoiOrigin>'
    stitching = (
        f"<EncodeInfo><SlideStitchInfo><ImageInfo {area}>{joints}</ImageInfo></SlideStitchInfo>{origin}</EncodeInfo>"
    )
    pages = ("Label Image", '<iScan Magnification="20" ScanRes="0.5"/>'), ("level=0 mag=20", stitching)
    write(
        tmp_path / "a.bif",
        *(
            (rgb[:256, :512], tags(description=name, extratags=[(700, 1, len(xml), xml.encode())]))
            for name, xml in pages
        ),
    )
    slide = Slide(tmp_path / "a.bif")
    assert (slide.vendor, slide.regions[0].box.left) == ("ventana", 256)


def linear_profile():
    """sRGB's profile, but for a gamma of 1."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    curve = int.from_bytes(profile[profile.index(b"rTRC") + 4 :][:4])
    profile[curve + 8 : curve + 16] = b"\0\0\0\0\0\1\0\0"
    return bytes(profile)


@pytest.mark.parametrize("changes", [{}, {"metadata": SIZE}], ids=["plain", "OME"])
def test_a_color_profile_is_applied(rgb, tmp_path, changes):
    linear = ImageCms.profileToProfile(
        Image.fromarray(rgb), ImageCms.createProfile("sRGB"), io.BytesIO(linear_profile())
    )
    assert np.abs(np.asarray(linear) - rgb.astype(int)).mean() > 20
    slide = Slide(write(tmp_path / "a.tif", (np.asarray(linear), tags(iccprofile=linear_profile(), **changes))))
    view = View(slide, Frame.near(0.5, (0.5, 0.5)))
    assert np.abs(view.read(view.extent)[..., :3] - rgb.astype(int)).mean() < 1


def test_a_dicom_file_that_crashes_its_worker_has_no_header():
    def crash_on_opening():
        openslide.OpenSlide.__init__ = lambda *_: os._exit(1)

    with connect(workers=1) as client:
        client.register_worker_callbacks(crash_on_opening)
        assert read_headers(client, sorted(shared("formats/slides/dicom-boxes").glob("*.dcm"))[:1]) == [None]
