"""The slides that the benchmarks time. They are paved with real tissue, and kept between runs."""

from functools import cached_property

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from wsi_engine.common.documents import write_document
from wsi_engine.imaging.boxes import Box
from wsi_engine.study.filing import RECORD, placed
from wsi_engine.study.folder import ResultsFolder
from wsi_engine.study.identity import recognize, sight
from wsi_engine.study.publishing import PICTURES
from wsi_engine.synthetic.scn_writer import paved_scan, write_scn

CASES, SLIDES_A_CASE = 10, 20


class Slides:
    def __init__(self, data, folder):
        self.data, self.folder, self.biopsy = data, folder, data / "panda-slide" / "biopsy.tiff"

    @cached_property
    def tiles(self):
        return [np.asarray(Image.open(path)) for path in sorted((self.data / "cedars" / "images").iterdir())]

    def tiles_with_cancer(self, least, most):
        masks = sorted((self.data / "cedars" / "masks").iterdir())
        shares = [(np.asarray(Image.open(mask)) == 3).mean() for mask in masks]
        return [tile for tile, share in zip(self.tiles, shares, strict=True) if least <= share <= most]

    def scattered(self):
        """A full-size slide with about a tenth of tumor, in many foci."""
        clean, cancerous = self.tiles_with_cancer(0, 0.03), self.tiles_with_cancer(0.03, 1)
        return self.paved("scattered", 36_864, 38_400, cancerous + clean * (5 * len(cancerous) // len(clean)))

    @cached_property
    def cores(self):
        return [np.asarray(Image.open(path)) for path in (self.data / "arvaniti-cores").glob("*.jpg")]

    def paved(self, name, width, height, images=None, share=0.64, mpp=0.5, seed=0):
        path = self.folder / f"{name}.scn"
        if not path.exists():
            box = Box(0, 0, width, height).shift(10_778, 35_096)
            write_scn(path, [paved_scan(images or self.tiles, box, share, seed)], mpp=mpp)
        return path

    def jpeg_2000(self, levels, side=15_360):
        """An Aperio file."""
        path = self.folder / f"jpeg-2000-{levels}.svs"
        if not path.exists():
            extent = Box(0, 0, side, side)
            image = Image.fromarray(paved_scan(self.tiles, extent).read(extent))
            with tifffile.TiffWriter(path) as tiff:
                for level in range(levels):
                    rgb = np.asarray(image.reduce(4**level))
                    parts = (rgb[tile.slices] for tile in Box.of_shape(rgb.shape).blocks(240))
                    tiles = (imagecodecs.jpeg2k_encode(part, 33, codecformat="j2k") for part in parts)
                    layout = {"shape": rgb.shape, "dtype": "uint8", "tile": (240, 240), "photometric": "rgb"}
                    tiff.write(tiles, **layout, compression=33005, description="Aperio|MPP = 0.5", metadata=None)
        return path

    def cohort(self):
        """Its folder, and the names of its five bad slides."""
        paths = [
            self.paved(f"cohort/case-{case}/{chr(65 + slide)}", 3600, 3600, seed=case * SLIDES_A_CASE + slide)
            for case in range(CASES)
            for slide in range(SLIDES_A_CASE)
        ]
        bad, good = paths[7::40], paths[0].read_bytes()
        middle = len(good) // 2
        damages = b"", b"notes", good[:middle], good[:-900], good[:middle] + bytes(40_000) + good[middle + 40_000 :]
        for path, content in zip(bad, damages, strict=True):
            path.write_bytes(content)
        return self.folder / "cohort", {str(path) for path in bad}


def add_stand_ins(out, slides, foci=None):
    """Let the record and the pictures of a study's one slide stand for those of other files, without measuring them."""
    folder = ResultsFolder(out)
    with folder.editing() as ledger:
        record = folder.result(ledger.members[0])
        recognize(ledger, sight(slides, ledger), bool)
    record.measures.foci = record.measures.foci[:1] * foci if foci else record.measures.foci
    for member in ledger.members[1:]:
        write_document(out / f"{member.stem}{RECORD}", placed(record, member, member.stem))
        (out / f"{member.stem}.zarr").mkdir()
        for suffix in ("geojson", "zarr/.zattrs", *PICTURES):
            if (out / record.beside(suffix)).exists():
                (out / f"{member.stem}.{suffix}").hardlink_to(out / record.beside(suffix))
