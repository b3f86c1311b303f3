"""The names of slide formats: those that can be read, and those that must be converted first."""

from pathlib import Path

from napari_ttt.slides.readers.base import Unreadable

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")
TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff", ".ptif", ".ptiff")
SLIDE_SUFFIXES = (".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".czi", ".avs", *TIFF_SUFFIXES)

CONVERT_WITH_BIO_FORMATS = "convert it to OME-TIFF with QuPath or Bio-Formats' bfconvert"
_EXPORT = "export it as SVS or tiled TIFF from the scanner's software"
# Each format's name, its suffixes, and the way out.
_UNREADABLE_FORMATS = (
    ("Olympus VSI", [".vsi"], CONVERT_WITH_BIO_FORMATS),
    ("Olympus FluoView", [".oib", ".oir"], CONVERT_WITH_BIO_FORMATS),
    ("Leica LIF", [".lif"], CONVERT_WITH_BIO_FORMATS),
    ("Nikon ND2", [".nd2"], CONVERT_WITH_BIO_FORMATS),
    ("Zeiss ZVI", [".zvi"], CONVERT_WITH_BIO_FORMATS),
    ("Imaris", [".ims"], CONVERT_WITH_BIO_FORMATS),
    ("JPEG 2000", [".jp2", ".j2k", ".jpx"], CONVERT_WITH_BIO_FORMATS),
    ("Hamamatsu NDPIS", [".ndpis"], "open one of the NDPI files that it lists"),
    ("Aperio AFI", [".afi"], "open one of the SVS files that it lists"),
    ("Philips iSyntax", [".isyntax", ".i2syntax"], "export it as TIFF or DICOM from Philips' software"),
    ("OME-Zarr", [".zarr"], "convert it to OME-TIFF, or open it with napari-ome-zarr and choose its layer"),
    ("KFBIO KFB", [".kfb"], _EXPORT),
    ("Sqray SDPC", [".sdpc"], _EXPORT),
    ("UNIC TMAP", [".tmap"], _EXPORT),
    ("Motic MDS", [".mds", ".mdsx"], _EXPORT),
    ("Zoomify ZIF", [".zif"], _EXPORT),
    ("Deep Zoom", [".dzi", ".szi"], _EXPORT),
)
_UNREADABLE = {suffix: (name, way_out) for name, suffixes, way_out in _UNREADABLE_FORMATS for suffix in suffixes}


def looks_like_slide(path: Path) -> bool:
    """By its name alone, whether or not it can be read. Pictures and the files of a DICOM slide do not count."""
    suffix = path.suffix.lower()
    return suffix in SLIDE_SUFFIXES or suffix in _UNREADABLE


def refuse_unreadable_format(path: Path) -> None:
    suffix = path.suffix.lower()
    if path.is_dir():
        is_zarr = any((path / name).is_file() for name in (".zattrs", ".zgroup", "zarr.json"))
        if not (is_zarr or suffix == ".zarr"):
            return
        suffix = ".zarr"
    if suffix in _UNREADABLE:
        name, way_out = _UNREADABLE[suffix]
        raise Unreadable(f"is in the {name} format, which cannot be read: {way_out}.")
