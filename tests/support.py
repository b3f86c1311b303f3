"""Small slides and models for tests, and the plain slow references that results are checked against."""

import copy
from pathlib import Path

import numpy as np
import openslide
import tifffile
import torch
from PIL import Image
from scipy import ndimage

from napari_ttt.models.config import ModelConfig, ToTensor
from napari_ttt.models.model import Model
from napari_ttt.models.network import Network, create_encoder
from napari_ttt.models.translator import StainGenerator, Translator, write_translator

GLASS = (243, 243, 241)
FORMAT_1 = Path(__file__).parent / "format_1"


def write_slide(path, pixels, mpp=0.5, downsamples=(1,), **options):
    resolution = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "CENTIMETER"} if mpp else {}
    with tifffile.TiffWriter(path) as tiff:
        for downsample in downsamples:
            level = np.asarray(Image.fromarray(pixels).reduce(downsample))
            tiff.write(
                level,
                tile=(256, 256),
                subfiletype=int(downsample > 1),
                metadata=None,
                **resolution,
                **options,
            )
    return path


def write_leica(path, pixels, x, y):
    """A scanned part at (x, y) of a larger slide, at 0.5 µm/px. Its sizes are in nm."""
    height, width = pixels.shape[:2]
    size, nm = f'sizeX="{width}" sizeY="{height}"', f'sizeX="{500 * width}" sizeY="{500 * height}"'
    description = f"""<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
    <collection sizeX="{500 * (x + width)}" sizeY="{500 * (y + height)}"><image>
    <pixels {size}><dimension {size} r="0" ifd="0"/></pixels><view {nm} offsetX="{500 * x}" offsetY="{500 * y}"/>
    <scanSettings><objectiveSettings><objective>20</objective></objectiveSettings><illuminationSettings>
    <illuminationSource>brightfield</illuminationSource></illuminationSettings></scanSettings>
    </image></collection></scn>"""
    return write_slide(path, pixels, description=description)


def damage_tile(path, index, copy):
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages[0].dataoffsets[index]
    content = bytearray(path.read_bytes())
    content[offset : offset + 2000] = bytes(2000)
    copy.write_bytes(content)
    return copy


class Touches:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def is_dark(pixels):
    return ndimage.gaussian_filter(pixels[..., 0].astype(float), 2) < 170


def square(x, y, side):
    return [(x, y), (x + side, y), (x + side, y + side), (x, y + side)]


def feature(name, *where):
    geometry = {"type": "Polygon", "coordinates": [square(*where)]}
    return {"type": "Feature", "geometry": geometry, "properties": {"classification": name}}


def write_patches(folder, pixels):
    folder.mkdir(parents=True)
    for number, patch in enumerate(pixels):
        Image.fromarray(patch.permute(1, 2, 0).numpy()).save(folder / f"{number:03}.png")
    return folder


def tissue_beside_glass(nest, path, mpp=0.5):
    """2400 × 1200 px, with tissue in the left half."""
    pixels = np.full((1200, 2400, 3), GLASS, np.uint8)
    pixels[:, :1200] = nest.read(200, 200, 1200, 1200)
    return write_slide(path, pixels, mpp)


def tiny_model(**changes):
    """Random weights, no profile and no secondary head."""
    config = ModelConfig(
        **{
            "architecture": "resnet18",
            "num_classes": 2,
            "class_names": ("a", "b"),
            "patch_size_pixels": 32,
            "spacing_um_px": 2.0,
            "transform": (ToTensor(),),
            "encoder_stages": 1,
            **changes,
        }
    )
    torch.manual_seed(0)
    network = Network(config, create_encoder(config.architecture, pretrained=False))
    return Model("tiny", config, network.eval().requires_grad_(False))


def write_tinter(folder, model, mpp=None, source=None, target=None, tint=0.2):
    """A translator for the model that takes a tint from red on the way to the source, and adds it on the way back."""
    torch.manual_seed(0)
    generators = StainGenerator().requires_grad_(False), StainGenerator().requires_grad_(False)
    generators[0].last.bias[0], generators[1].last.bias[0] = -tint, tint
    colours = model.profile.colours
    stains = (colours if source is None else source), (colours[:, ::-1].copy() if target is None else target)
    folder.mkdir()
    write_translator(folder, Translator("", mpp or model.config.spacing_um_px, *generators, *stains))
    return folder


def plain_patches(slide, model, boxes):
    """OpenSlide and Pillow, one patch at a time: (n, 3, side, side) uint8."""
    side = model.config.patch_size_pixels
    with openslide.OpenSlide(slide.path) as handle:
        images = [handle.read_region((x, y), 0, (w, h)).convert("RGB") for x, y, w, h in boxes.tolist()]
    resized = [np.asarray(image.resize((side, side), Image.BILINEAR)) for image in images]
    return torch.from_numpy(np.stack(resized)).permute(0, 3, 1, 2).contiguous()


def normalise(model, pixels):
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in dict(model.config.normalisation).values())
    return (pixels / 255 - mean) / std


@torch.no_grad()
def plain_probabilities(model, pixels):
    """Unfolded, in fp32, on the CPU."""
    logits = [model.network.classifier(model.network.encoder(normalise(model, batch))) for batch in pixels.split(16)]
    return torch.cat(logits).softmax(1).numpy()


@torch.no_grad()
def plain_activations(model, pixels, layer, *, before=False):
    """A layer's output, or its input."""
    encoder, seen = copy.deepcopy(model.network.encoder), []
    encoder.get_submodule(layer).register_forward_hook(
        lambda _, inputs, output: seen.append((inputs[0] if before else output).clone())
    )
    encoder(normalise(model, pixels))
    return seen[0].numpy()


def assert_parity(probabilities, expected):
    assert np.mean(probabilities.argmax(-1) == expected.argmax(-1)) >= 0.99
    assert np.abs(probabilities - expected).max(-1).mean() <= 0.01


def same_weights(first, second):
    pairs = zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    return all(torch.equal(a, b) for a, b in pairs)


def stored_table(path):
    """The numbers of a result table: its boxes, and its other columns."""
    numbers = np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2)
    return numbers[:, :4], numbers[:, 4:]


def assert_is_stored_map(prediction, folder):
    boxes, probabilities = stored_table(folder / "predictions.csv")
    assert np.array_equal(prediction.boxes, boxes)
    np.testing.assert_allclose(prediction.probabilities, probabilities, atol=1e-6)
