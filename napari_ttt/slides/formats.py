"""The names of slide formats: those that can be read, and those that must be converted first."""

from pathlib import Path

from napari_ttt.errors import Error

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")
TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff", ".ptif", ".ptiff")
SLIDE_SUFFIXES = (".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".czi", ".avs", *TIFF_SUFFIXES)

CONVERT_WITH_BIO_FORMATS = "convert it to OME-TIFF with QuPath or Bio-Formats' bfconvert"
_EXPORT = "export it as SVS or tiled TIFF from the scanner's software"
# Each suffix has its format's name, and the way out.
_UNREADABLE = {
    ".vsi": ("Olympus VSI", CONVERT_WITH_BIO_FORMATS),
    ".oir": ("Olympus OIR", CONVERT_WITH_BIO_FORMATS),
    ".oib": ("Olympus OIB", CONVERT_WITH_BIO_FORMATS),
    ".lif": ("Leica LIF", CONVERT_WITH_BIO_FORMATS),
    ".nd2": ("Nikon ND2", CONVERT_WITH_BIO_FORMATS),
    ".zvi": ("Zeiss ZVI", CONVERT_WITH_BIO_FORMATS),
    ".ims": ("Imaris", CONVERT_WITH_BIO_FORMATS),
    ".jp2": ("JPEG 2000", CONVERT_WITH_BIO_FORMATS),
    ".j2k": ("JPEG 2000", CONVERT_WITH_BIO_FORMATS),
    ".jpx": ("JPEG 2000", CONVERT_WITH_BIO_FORMATS),
    ".ndpis": ("Hamamatsu NDPIS", "open one of the NDPI files that it lists"),
    ".afi": ("Aperio AFI", "open one of the SVS files that it lists"),
    ".isyntax": ("Philips iSyntax", "export it as TIFF or DICOM from Philips' software"),
    ".i2syntax": ("Philips i2Syntax", "export it as TIFF or DICOM from Philips' software"),
    ".zarr": ("OME-Zarr", "convert it to OME-TIFF, or open it with napari-ome-zarr and choose its layer"),
    ".kfb": ("KFBIO KFB", _EXPORT),
    ".sdpc": ("Sqray SDPC", _EXPORT),
    ".tmap": ("UNIC TMAP", _EXPORT),
    ".mds": ("Motic MDS", _EXPORT),
    ".mdsx": ("Motic MDSX", _EXPORT),
    ".zif": ("Zoomify ZIF", _EXPORT),
    ".dzi": ("Deep Zoom", _EXPORT),
    ".szi": ("Deep Zoom", _EXPORT),
}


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
        raise Error(f"{path.name} is in the {name} format, which cannot be read: {way_out}.")
