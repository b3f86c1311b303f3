"""Small files in scanners' formats, and sets of OME files."""

import io
import struct

import tifffile
from PIL import Image


def write_aperio(path, pages, **options):
    """At 0.5 µm/px."""
    form = {"tile": (64, 64), "compression": "jpeg", "compressionargs": {"level": 98}, "metadata": None, **options}
    with tifffile.TiffWriter(path) as tiff:
        for pixels in pages:
            tiff.write(pixels, description="Aperio Image Library\nwritten by a test|MPP = 0.5", **form)
    return path


def write_ndpi(path, planes):
    """One level at 0.5 µm/px, for each focus offset in nm. NDPI is a TIFF with 64-bit links between its pages."""
    content = bytearray(b"II*\0" + bytes(8) + struct.pack("<II", 20_000, 1) + b"Hamamatsu\0")
    link = 4
    for offset, pixels in planes.items():
        height, width = pixels.shape[:2]
        jpeg = io.BytesIO()
        Image.fromarray(pixels).save(jpeg, "JPEG", quality=98, subsampling=0, restart_marker_rows=1)
        tags = [
            *((code, 4, 1, value) for code, value in {256: width, 257: height, 258: 8, 259: 7, 262: 6}.items()),
            (271, 2, 10, 20),
            *(
                (code, 4, 1, value)
                for code, value in {273: len(content), 277: 3, 278: height, 279: jpeg.tell()}.items()
            ),
            (282, 5, 1, 12),
            (283, 5, 1, 12),
            (296, 3, 1, 3),
            (65420, 4, 1, 1),
            (65421, 11, 1, int.from_bytes(struct.pack("<f", 20), "little")),
            (65424, 9, 1, offset % 2**32),
        ]
        content += jpeg.getvalue()
        content[link : link + 8] = struct.pack("<Q", len(content))
        content += struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", *tag) for tag in tags)
        link = len(content)
        content += bytes(8 + 4 * len(tags))
    path.write_bytes(content)
    return path


def write_dicom(path, pixels, series="1.2.3", planes=1):
    """One level in one uncompressed frame."""

    def element(group, number, kind, value):
        if kind in ("US", "UL"):
            value = struct.pack("<H" if kind == "US" else "<I", value)
        elif isinstance(value, str):
            value = value.encode() + (b"\0" if kind == "UI" else b" ") * (len(value) % 2)
        length = struct.pack("<HI", 0, len(value)) if kind == "OB" else struct.pack("<H", len(value))
        return struct.pack("<HH", group, number) + kind.encode() + length + value

    def sequence(group, number, item):
        start = struct.pack("<HH2sHIHHI", group, number, b"SQ", 0, 2**32 - 1, 0xFFFE, 0xE000, 2**32 - 1)
        return start + item + struct.pack("<HHIHHI", 0xFFFE, 0xE00D, 0, 0xFFFE, 0xE0DD, 0)

    height, width = pixels.shape[:2]
    whole_slide = "1.2.840.10008.5.1.4.1.1.77.1.6"
    meta = element(2, 2, "UI", whole_slide) + element(2, 0x10, "UI", "1.2.840.10008.1.2.1")
    pixel_facts = {0x10: height, 0x11: width, 0x100: 8, 0x101: 8, 0x102: 7, 0x103: 0}
    parts = [
        bytes(128) + b"DICM" + element(2, 0, "UL", len(meta)) + meta,
        element(8, 8, "CS", "ORIGINAL\\PRIMARY\\VOLUME\\NONE"),
        element(8, 0x16, "UI", whole_slide),
        element(8, 0x18, "UI", f"{series}.{width}"),
        sequence(8, 0x1115, element(0x20, 0xE, "UI", "1.2.999")),  # a reference to another series
        element(0x20, 0xE, "UI", series),
        element(0x20, 0x9311, "CS", "TILED_FULL"),
        element(0x28, 2, "US", 3),
        element(0x28, 4, "CS", "RGB"),
        element(0x28, 6, "US", 0),
        element(0x28, 8, "IS", str(planes)),
        *(element(0x28, number, "US", value) for number, value in pixel_facts.items()),
        element(0x48, 6, "UL", width),
        element(0x48, 7, "UL", height),
        element(0x48, 0x303, "UL", planes),
        element(0x7FE0, 0x10, "OB", pixels.tobytes() * planes),
    ]
    path.write_bytes(b"".join(parts))
    return path


def write_ome_set(folder, images, companion=False):
    """Each image is its µm/px and its channels' pixels by name. Each channel gets a file."""
    described = ""
    for mpp, channels in images:
        height, width = next(iter(channels.values())).shape[:2]
        described += f'<Image><Pixels DimensionOrder="XYZTC" SizeX="{width}" SizeY="{height}" SizeC="3"'
        described += f' PhysicalSizeX="{mpp}" PhysicalSizeY="{mpp}">'
        for number, name in enumerate(channels):
            link = f'<UUID FileName="{name}.ome.tif">urn:{name}</UUID>'
            described += f'<Channel Name="{name}"/><TiffData FirstC="{number}" IFD="0">{link}</TiffData>'
        described += "</Pixels></Image>"
    root = '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:{}">{}</OME>'
    if companion:
        (folder / "set.companion.ome").write_text(root.format("set", described))
        described = '<BinaryOnly MetadataFile="set.companion.ome" UUID="urn:set"/>'
    paths = []
    for _, channels in images:
        for name, pixels in channels.items():
            paths.append(folder / f"{name}.ome.tif")
            tifffile.imwrite(paths[-1], pixels, description=root.format(name, described), metadata=None, tile=(64, 64))
    return paths


def write_vms(path, pixels, layers=1):
    """An index, and the JPEG files that it names."""
    image = Image.fromarray(pixels)
    image.save(path.parent / "image.jpg", quality=98, subsampling=0, restart_marker_rows=1)
    image.reduce(8).save(path.parent / "map.jpg", subsampling=0, restart_marker_rows=1)
    keys = {"NoLayers": layers, "NoJpegColumns": 1, "NoJpegRows": 1, "ImageFile": "image.jpg", "MapFile": "map.jpg"}
    path.write_text("[Virtual Microscope Specimen]\n" + "".join(f"{key}={value}\n" for key, value in keys.items()))
    return path


def write_mirax(path, pixels, planes=1):
    """One level of one image, in a data file beside its index."""
    folder = path.with_suffix("")
    folder.mkdir()
    path.write_bytes(b"a preview")
    Image.fromarray(pixels).save(folder / "Data0000.dat", "PNG")
    size = (folder / "Data0000.dat").stat().st_size
    # After the version and the slide's id: the two tables, the level's list, and its one page with one image.
    numbers = (14, 18, 18, 0, 26, 1, 0, 0, 0, size, 0)
    (folder / "Index.dat").write_bytes(b"01.02x" + struct.pack("<11i", *numbers))
    (folder / "Slidedat.ini").write_text(
        "[GENERAL]\nSLIDE_ID = x\nIMAGENUMBER_X = 1\nIMAGENUMBER_Y = 1\nOBJECTIVE_MAGNIFICATION = 20\n"
        "[HIERARCHICAL]\nINDEXFILE = Index.dat\nHIER_COUNT = 2\nNONHIER_COUNT = 1\n"
        "HIER_0_NAME = Slide zoom level\nHIER_0_COUNT = 1\nHIER_0_VAL_0_SECTION = ZOOM\n"
        f"HIER_1_NAME = Microscope focus level\nHIER_1_COUNT = {planes}\n"
        "NONHIER_0_NAME = Scan data layer\nNONHIER_0_COUNT = 1\nNONHIER_0_VAL_0 = none\n"
        "[DATAFILE]\nFILE_COUNT = 1\nFILE_0 = Data0000.dat\n"
        "[ZOOM]\nIMAGE_CONCAT_FACTOR = 0\nOVERLAP_X = 0\nOVERLAP_Y = 0\nIMAGE_FORMAT = PNG\n"
        "MICROMETER_PER_PIXEL_X = 0.5\nMICROMETER_PER_PIXEL_Y = 0.5\nIMAGE_FILL_COLOR_BGR = 16777215\n"
        f"DIGITIZER_WIDTH = {pixels.shape[1]}\nDIGITIZER_HEIGHT = {pixels.shape[0]}\n"
    )
    return path
