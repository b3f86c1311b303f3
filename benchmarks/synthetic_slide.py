"""Large slides for timing: a picture of real tissue, repeated, in the formats that scanners write."""

import functools
import itertools

import imagecodecs
import numpy as np
import simplejpeg
import tifffile
from PIL import Image

from napari_ttt import open_slide
from napari_ttt.sample_data import SAMPLE_SLIDES

TILE_PX = 256
DOWNSAMPLES = (1, 4, 16, 32)
GLASS = 243
APERIO_JPEG_2000 = 33005


def jpeg(tile, quality=80):
    return simplejpeg.encode_jpeg(tile, quality, colorsubsampling="420")


def jpeg_2000(tile):
    return bytes(imagecodecs.jpeg2k_encode(tile, level=35, codecformat="j2k", reversible=False))


class Mosaic:
    """`islands` × `islands` squares of tissue on glass, which together span `share` of each side."""

    def __init__(self, side_px, mpp, tissue=None, share=1.0, islands=1):
        """The sides of `tissue` are multiples of a tile's."""
        self.side_px, self.mpp, self._share, self._islands = side_px, mpp, share, islands
        self._tissue = tissue or Image.fromarray(open_slide(SAMPLE_SLIDES["hgsc-nest"]).read(200, 200, 1024, 1024))

    def tiles(self, downsample, encode):
        period, side = np.asarray(self._tissue.reduce(downsample)), self.side_px // downsample
        count = -(-side // TILE_PX)
        is_tissue = abs(np.arange(count * TILE_PX) * self._islands / side % 1 - 0.5) <= self._share / 2

        @functools.cache
        def tile(top, left, rows, columns):
            pixels = np.take(
                np.take(period, range(top, top + TILE_PX), 0, mode="wrap"), range(left, left + TILE_PX), 1, mode="wrap"
            )
            return encode(
                np.where(np.outer(*(np.frombuffer(each, bool) for each in (rows, columns)))[..., None], pixels, GLASS)
            )

        strips = [(start, is_tissue[start : start + TILE_PX].tobytes()) for start in range(0, side, TILE_PX)]
        for (top, rows), (left, columns) in itertools.product(strips, strips):
            yield tile(top % len(period), left % period.shape[1], rows, columns)

    def write_svs(self, path, encode=jpeg):
        codec = (APERIO_JPEG_2000, "rgb") if encode is jpeg_2000 else ("jpeg", "ycbcr")
        text = f"Aperio Image Library\n{self.side_px}x{self.side_px}|AppMag = {round(10 / self.mpp)}|MPP = {self.mpp}"
        with tifffile.TiffWriter(path, bigtiff=True) as tiff:
            for downsample in DOWNSAMPLES:
                self._write(tiff, downsample, encode, *codec, description=text, metadata=None)
        return path

    def write_ome(self, path):
        metadata = {"PhysicalSizeX": self.mpp, "PhysicalSizeY": self.mpp}
        with tifffile.TiffWriter(path, bigtiff=True, ome=True) as tiff:
            for downsample in DOWNSAMPLES:
                place = (
                    {"subifds": len(DOWNSAMPLES) - 1, "metadata": metadata} if downsample == 1 else {"subfiletype": 1}
                )
                scale = {"resolution": (1e4 / self.mpp / downsample,) * 2, "resolutionunit": "CENTIMETER"}
                self._write(tiff, downsample, jpeg, "jpeg", "ycbcr", **place, **scale)
        return path

    def write_dicom(self, folder, template):
        """`template` is a level of any tiled DICOM slide. Returns level 0's file."""
        import pydicom

        folder.mkdir()
        for downsample in DOWNSAMPLES:
            level, frames = pydicom.dcmread(template), list(self.tiles(downsample, jpeg))
            level.SOPInstanceUID = level.file_meta.MediaStorageSOPInstanceUID = pydicom.uid.generate_uid()
            level.Rows, level.Columns, level.PhotometricInterpretation = TILE_PX, TILE_PX, "YBR_FULL_422"
            level.TotalPixelMatrixRows = level.TotalPixelMatrixColumns = self.side_px // downsample
            level.ImagedVolumeWidth = level.ImagedVolumeHeight = self.side_px * self.mpp / 1000
            level.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing = [
                self.mpp * downsample / 1000
            ] * 2
            level.NumberOfFrames, level.PixelData = len(frames), pydicom.encaps.encapsulate(frames)
            level.save_as(folder / f"level-{downsample}.dcm")
        return folder / "level-1.dcm"

    def _write(self, tiff, downsample, encode, compression, photometric, **options):
        side = self.side_px // downsample
        layout = {"shape": (side, side, 3), "dtype": np.uint8, "tile": (TILE_PX, TILE_PX)}
        tiff.write(
            self.tiles(downsample, encode), compression=compression, photometric=photometric, **layout, **options
        )
