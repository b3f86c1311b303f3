"""Annotation formats that cannot be read, each with the way to one that can."""

from pathlib import PurePath
from typing import Any, NamedTuple

from napari_ttt.errors import Error

READABLE = "QuPath GeoJSON, or the XML of ASAP, ImageScope or HALO"
_CONVERT = "convert its outlines to GeoJSON in level-0 pixels"


class OtherFormat(NamedTuple):
    name: str
    way_out: str = _CONVERT

    def refusal(self, file_name: str) -> Error:
        return Error(f"{file_name} is {self.name}, which cannot be read as annotations: {self.way_out}.")


_NDPA = OtherFormat("Hamamatsu's NDPA", "import it into QuPath, and export the objects as GeoJSON")
_QUPATH = OtherFormat("QuPath's own data (.qpdata, .qpproj)", "in QuPath, choose File > Export objects as GeoJSON")
_MASK = OtherFormat("a mask image", "trace its outlines as GeoJSON, or give train the images with --masks")
_HDF5 = OtherFormat("HDF5")
_DATABASE = OtherFormat("an SQLite database, as of TIAToolbox or SlideRunner", "export its shapes as GeoJSON")
_IMAGEJ = OtherFormat("ImageJ's ROI format", "import it into QuPath, and export the objects as GeoJSON")

BY_SUFFIX = {
    ".ndpa": _NDPA,
    ".roi": _IMAGEJ,
    ".dcm": OtherFormat("DICOM"),
    ".mat": OtherFormat("a MATLAB file"),
    ".shp": OtherFormat("a shapefile"),
    ".parquet": OtherFormat("Parquet"),
    ".zarr": OtherFormat("Zarr"),
    **dict.fromkeys((".qpdata", ".qpproj"), _QUPATH),
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".h5ad"), _HDF5),
    **dict.fromkeys((".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp", ".gif", ".nii"), _MASK),
    **dict.fromkeys((".npy", ".npz"), OtherFormat("a NumPy array")),
    **dict.fromkeys((".pkl", ".pickle"), OtherFormat("a Python pickle")),
    **dict.fromkeys((".db", ".sqlite"), _DATABASE),
    **dict.fromkeys((".csv", ".tsv", ".xlsx"), OtherFormat("a table")),
}
_BY_SIGNATURE = {
    b"\x89HDF": _HDF5,
    b"\xac\xed\x00\x05": _QUPATH,
    b"SQLite format": _DATABASE,
    b"Iout": _IMAGEJ,
    **dict.fromkeys((b"\x89PNG", b"II*\x00", b"MM\x00*", b"II+\x00", b"MM\x00+", b"\xff\xd8\xff"), _MASK),
}
_BY_XML_ROOT = {"annotations": _NDPA, "session": OtherFormat("Sedeen's XML"), "OME": OtherFormat("OME-XML")}
_BY_JSON_KEY = {
    "categories": OtherFormat("COCO's JSON"),
    "shapes": OtherFormat("LabelMe's JSON"),
    "elements": OtherFormat("the Digital Slide Archive's JSON"),
    "annotation": OtherFormat("the Digital Slide Archive's JSON"),
    "nuc": OtherFormat("HoVer-Net's JSON"),
}


def refuse_by_name(file_name: str, inner_name: str) -> None:
    """`inner_name` is that of the file in an archive, or else the file's own."""
    if found := BY_SUFFIX.get(PurePath(inner_name).suffix.lower()):
        raise found.refusal(file_name)


def refuse_by_signature(file_name: str, content: bytes) -> None:
    for signature, found in _BY_SIGNATURE.items():
        if content.startswith(signature):
            raise found.refusal(file_name)


def refuse_by_xml_root(file_name: str, tag: str) -> None:
    if found := _BY_XML_ROOT.get(tag.rpartition("}")[2]):
        raise found.refusal(file_name)


def refuse_by_json_keys(file_name: str, document: Any) -> None:
    first = document[0] if isinstance(document, list) and document else document
    if not isinstance(first, dict) or "type" in first:
        return
    for key, found in _BY_JSON_KEY.items():
        if key in first:
            raise found.refusal(file_name)
