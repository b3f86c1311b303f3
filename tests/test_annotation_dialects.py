"""What each program writes, what is excluded, and which file is whose."""

import gzip
import json
import zipfile

import numpy as np
import pytest
import tifffile
import torch
from support import feature, square
from test_annotations import areas, asap, read

import napari_ttt as ttt
from napari_ttt import names
from napari_ttt.cli import main
from napari_ttt.cli.annotated import parse_class_map
from napari_ttt.data.annotated import cut_annotated, mask_annotated
from napari_ttt.data.annotation_files import annotations_file
from napari_ttt.data.masked import UNLABELLED
from napari_ttt.data.shape import PatchShape
from napari_ttt.slides.annotations import shapes

CLASSES = ["normal", "tumour"]


def region(points, point="Vertex", inside="", **attributes):
    corners = "".join(f'<{point} X="{x}" Y="{y}"/>' for x, y in points)
    listed = " ".join(f'{key}="{value}"' for key, value in attributes.items())
    return f"<Region {listed}>{inside}<Vertices>{corners}</Vertices></Region>"


def layers(*named):
    """Each is a name and its regions."""
    parts = [
        f'<Annotation Name="{name}"><Regions>{"".join(regions)}</Regions></Annotation>' for name, *regions in named
    ]
    return f"<Annotations>{''.join(parts)}</Annotations>"


def with_properties(properties, *where):
    return {"type": "Feature", "geometry": feature("", *where)["geometry"], "properties": properties}


def labels_at(annotations, places, mapping=None):
    """At points on the diagonal, by the rule for patches, which that for pixels must equal."""
    found = annotations.labels(np.array([[at, at, 0, 0] for at in places]), CLASSES, mapping)
    painted = annotations.painter(CLASSES, mapping)(np.array(places), np.array(places))
    assert np.array_equal(found, painted.diagonal())
    return found.tolist()


def nested(inner_name):
    """An outline, a tumour in it, a shape in that, and an island of tumour in that."""
    names = ("", "tumour", inner_name, "tumour")
    return [feature(name, 100 * step, 100 * step, 800 - 200 * step) for step, name in enumerate(names)]


@pytest.mark.parametrize(
    ("name", "mapping", "label", "is_in_region"),
    [
        ("Exclusion", {}, 0, False),
        ("_2", {}, 0, False),
        ("Ignore*", {}, -1, False),
        ("Fold*", {}, -1, False),
        ("Ignore*: blur", {}, -1, False),
        ("exclude", {}, -1, False),
        ("ink", {"ink": None}, -1, False),
        ("necrosis", {}, -1, True),
        ("", {}, -1, True),
        ("Ignore*", {"Ignore*": "normal"}, 0, True),
    ],
)
def test_a_shape_inside_a_tumour_is_not_tumour(tmp_path, nest, name, mapping, label, is_in_region):
    annotations = read(tmp_path, nest, nested(name))
    assert labels_at(annotations, [50, 150, 250, 350, 900], mapping | {"*": "normal"}) == [-1, 1, label, 1, 0]
    hole = 0 if is_in_region else 400**2 - 200**2
    assert annotations.region_for(CLASSES, mapping).geometry.area == 800**2 - hole


def test_an_exclusion_cuts_what_it_crosses_and_an_outline_does_not(tmp_path, nest):
    for name, expected, area in (("Ignore*", [1, -1], 100**2 - 50**2), ("Region*", [1, 1], 100**2)):
        annotations = read(tmp_path, nest, [feature("tumour", 0, 0, 100), feature(name, 50, 50, 500)])
        assert labels_at(annotations, [25, 75]) == expected
        assert annotations.region("tumour").geometry.area == area
    annotations = read(tmp_path, nest, [feature("tumour", 0, 0, 100), feature("Exclusion", 0, 0, 100)])
    assert "1 wholly excluded" in annotations.summary
    with pytest.raises(ttt.Error, match="is excluded or dropped"):
        annotations.region()


@pytest.mark.parametrize(("mapping", "beside"), [({}, -1), ({"Region*": "normal"}, 0), ({"Region*": None}, -1)])
def test_a_small_outline_takes_nothing_from_a_large_tumour(tmp_path, nest, mapping, beside):
    annotations = read(tmp_path, nest, [feature("tumour", 0, 0, 500), feature("Region*", 450, 450, 100)])
    assert labels_at(annotations, [475, 525], mapping) == [1, beside]
    assert annotations.region_for(CLASSES, mapping).contains(475, 475)


@pytest.mark.parametrize(("mapping", "label"), [({}, 1), ({"Positive": None}, 1), ({"Positive": "normal"}, 0)])
def test_cells_of_other_classes_make_no_holes_and_tiles_do(tmp_path, nest, mapping, label):
    cell = with_properties({"objectType": "cell", "classification": "Positive"}, 10, 10, 10)
    tile = with_properties({"objectType": "tile", "classification": "necrosis"}, 50, 50, 10)
    annotations = read(tmp_path, nest, [feature("tumour", 0, 0, 100), cell, tile, feature("Ignore*", 200, 0, 10)])
    assert labels_at(annotations, [15, 55], mapping) == [label, -1]
    assert annotations.region_for(CLASSES, mapping).geometry.area == 100**2


def test_each_piece_of_a_merged_shape_counts_by_its_own_size(tmp_path, nest):
    necrosis = feature("necrosis", 0, 0, 1)
    necrosis["geometry"] = {"type": "MultiPolygon", "coordinates": [[square(40, 40, 20)], [square(500, 500, 400)]]}
    annotations = read(tmp_path, nest, [necrosis, feature("tumour", 0, 0, 100), feature("", 0, 0, 100)])
    assert labels_at(annotations, [10, 50]) == [1, -1]


@pytest.mark.parametrize(("name", "mapping"), [("Ignore*", {}), ("Exclusion", {}), ("ink", {"ink": None}), ("", {})])
def test_excluded_tissue_is_not_trained_on(tmp_path, nest, name, mapping):
    drawn = [(nest, read(tmp_path, nest, [feature("tumour", 512, 512, 256), feature(name, 570, 570, 96)]))]
    cut = PatchShape(32, 32, nest.mpp)
    patches = cut_annotated(drawn, cut, mapping)
    assert patches.classes == ("tumour",)
    assert len(patches.labels) == 8**2 - 3**2
    data = mask_annotated(drawn, cut, mapping)
    pixels = data.masks.read(np.arange(len(data.labels)), torch.device("cpu"))
    corners = data.patches.boxes[:, :2]
    in_the_hole = (np.minimum(corners + 32, 666) - np.maximum(corners, 570)).clip(min=0).prod(1)
    assert in_the_hole.any() and np.array_equal((pixels == UNLABELLED).sum((1, 2, 3)), in_the_hole)


def test_the_command_leaves_an_exclusion_out_of_its_score(tmp_path, nest, lymph_node, capsys):
    outer, inner = square(400, 400, 400), square(500, 500, 200)
    read(tmp_path, nest, asap(("Polygon", "tumour", outer), ("Polygon", "Exclusion", inner)), "a.xml")
    options = ["--annotations", str(tmp_path / "a.xml"), "--out", str(tmp_path / "out")]
    assert main(["predict", str(nest.path), "--model", "lymph-node", *options]) == 0
    labels = ttt.predict(nest, lymph_node, ttt.Region.polygon(outer, [inner])).labels
    assert f"On {len(labels)} annotated patches: accuracy {labels.mean():.0%}." in capsys.readouterr().out


def test_training_says_what_it_leaves_out(tmp_path, nest, capsys):
    read(tmp_path, nest, [feature("a", 300, 300, 400), feature("b", 700, 300, 400), feature("Fold*", 400, 400, 64)])
    data = [str(nest.path), "--annotations", str(tmp_path / "a.geojson"), "--mpp", "0.5", "--patch-px", "32"]
    small = ["--stages", "1", "--weights", "random", "--steps", "1", "--task", "none"]
    assert main(["train", *data, *small, "--out", str(tmp_path / "model")]) == 0
    assert "Not trained on, with no class in the model or --class-map: Fold*" in capsys.readouterr().err
    assert ttt.load_model(tmp_path / "model").classes == ["a", "b"]


@pytest.mark.parametrize("file_name", ["a.xml", "a.annotations"])
def test_halo(tmp_path, nest, file_name):
    regions = [
        region([(0, 0), (100, 50)], "V", Type="Rectangle", NegativeROA=0),
        region(square(10, 10, 10), "V", "<Comments/>", Type="Polygon", NegativeROA=1),
        region([(200, 200), (400, 300)], "V", Type="Ellipse"),
        region([(1, 1)], "V", Type="Pin"),
        region([(1, 1), (9, 9)], "V", Type="Ruler"),
    ]
    annotations = read(tmp_path, nest, layers(("Tumor", *regions)), file_name)
    assert areas(annotations) == [("Tumor", 4900), ("Tumor", pytest.approx(np.pi * 100 * 50, rel=0.01))]
    assert annotations.without_area == 2


def test_regions_name_their_class_where_their_layer_does_not(tmp_path, nest):
    value = '<Attributes><Attribute Name="1" Id="0" Value="In situ"/></Attributes>'
    regions = [
        region(square(0, 0, 10), Text="Benign"),
        region(square(20, 0, 10), inside=value, Text="look again"),
        region(square(40, 0, 10), Text=""),
    ]
    for layer, expected in (
        ("", ["Benign", "In situ", "layer 1"]),
        ("Layer 4", ["Benign", "In situ", "Layer 4"]),
        ("Stroma", ["Stroma"] * 3),
    ):
        assert [shape.name for shape in read(tmp_path, nest, layers((layer, *regions)), "a.xml").shapes] == expected


def test_a_geoshape_overrules_the_type(tmp_path, nest):
    regions = [
        region(square(0, 0, 10), Type=4, GeoShape="Area", Text="a"),
        region([(50, 50), (70, 60)], Type=17, GeoShape="Rectangle", Text="b"),
        region(square(100, 0, 10), Type=0, GeoShape="Points"),
        region(square(200, 0, 10), Type=1, GeoShape="Polyline"),
    ]
    annotations = read(tmp_path, nest, layers(("", *regions)), "a.xml")
    assert (areas(annotations), annotations.without_area) == ([("a", 100), ("b", 200)], 2)


def test_a_rectangles_corners_may_come_in_any_order(tmp_path, nest):
    by_rows = region([(0, 0), (20, 0), (0, 10), (20, 10)], GeoShape="Rectangle", Text="null")
    turned = region([(50, 0), (60, 10), (50, 20), (40, 10)], Type=1, Text="a")
    assert areas(read(tmp_path, nest, layers(("", by_rows, turned)), "a.xml")) == [("unnamed", 200), ("a", 200)]


def test_islands_and_holes_alternate(tmp_path, nest):
    rings = [region(square(50 * step, 50 * step, 500 - 100 * step), NegativeROA=step % 2) for step in range(4)]
    stray = region(square(900, 900, 10), NegativeROA=1)
    annotations = read(tmp_path, nest, layers(("a", *rings[::-1], stray)), "a.xml")
    assert areas(annotations) == [("a", 300**2 - 200**2), ("a", 500**2 - 400**2)]
    assert "1 negative regions that touch no shape" in annotations.summary
    apart = read(tmp_path, nest, layers(("a", rings[0]), ("holes", rings[1])), "a.xml")
    assert apart.region().geometry.area == 500**2 - 400**2


def arc(radius, first_degree, last_degree):
    angles = np.radians(np.linspace(first_degree, last_degree, 40))
    return (500 + radius * np.c_[np.cos(angles), np.sin(angles)]).tolist()


def test_strokes_join_in_any_order_and_direction(tmp_path, nest):
    outline = [region(arc(400, 181, 269)), region(arc(400, 88, 0), Text="a"), region(arc(400, 271, 358))]
    hole = [region(arc(100, *degrees), NegativeROA=1) for degrees in ((0, 180), (360, 180))]
    annotations = read(tmp_path, nest, layers(("", *outline, *hole, region(arc(400, 90, 180)))), "a.xml")
    assert areas(annotations) == [("a", pytest.approx(np.pi * (400**2 - 100**2), rel=0.002))]
    corners = 2 * square(0, 0, 100)
    sides = layers(("a", *(region(corners[side : side + 2]) for side in range(4))))
    assert areas(read(tmp_path, nest, sides, "a.xml")) == [("a", 100**2)]
    unclosed = layers(("a", region(arc(400, 0, 90)), region(arc(400, 90, 180))))
    assert areas(read(tmp_path, nest, unclosed, "a.xml")) == [("a", pytest.approx(np.pi * 400**2 / 2, rel=0.002))]


def test_whole_shapes_that_touch_or_repeat_are_not_joined(tmp_path, nest):
    stacked = [region(square(0, top, 100)) for top in (0, 100, 500, 500)]
    assert areas(read(tmp_path, nest, layers(("a", *stacked)), "a.xml")) == [("a", 100**2)] * 4
    drawn_twice = [region(square(0, 0, 100)), region(square(2, 2, 96))]
    assert areas(read(tmp_path, nest, layers(("a", *drawn_twice)), "a.xml")) == [("a", 100**2), ("a", 96**2)]
    halves = [region(arc(100, 0, 180), Text="a"), region(arc(100, 180, 360), Text="b")]
    assert read(tmp_path, nest, layers(("", *halves)), "a.xml").names == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (layers(("a", region(square(0, 0, 9), Type="Blob"))), "unknown type 'Blob'"),
        (layers(("a", region(square(0, 0, 9), Type=0, GeoShape="Bezier"))), "unknown type 'Bezier'"),
        (layers(("a", region(square(0, 0, 9), "Corner"))), "unknown element <Corner>"),
        (layers(("a", region(square(0, 0, 9), NegativeROA="yes"))), "NegativeROA is 'yes'"),
        (layers(("a", "<Circle/>")), "unknown element <Circle>"),
        (layers(("a", "<Region><Path/></Region>")), "0 lists of <Vertices>"),
        ("<Annotations><Annotation><Coordinates/></Annotation></Annotations>", "unknown element <Coordinates>"),
        ("<Annotations><Shape/></Annotations>", "unknown element <Shape>"),
        (layers(("a", "</Regions><More>", region(square(0, 0, 9)), "</More><Regions>")), "unknown element <More>"),
        (asap(("Freeform", "a", square(0, 0, 9))), "unknown type 'Freeform'"),
    ],
    ids=range(10),
)
def test_xml_that_is_not_understood_is_an_error(tmp_path, nest, content, cause):
    with pytest.raises(ttt.Error, match=cause):
        read(tmp_path, nest, content, "a.xml")


@pytest.mark.parametrize(
    ("properties", "name"),
    [
        ({"classification": {"name": "c", "parentClass": {"name": "b", "parentClass": {"name": "a"}}}}, "a: b: c"),
        ({"classification": {"names": ["a", "b"], "color": [1, 2, 3]}}, "a: b"),
        ({"classification": '{ "name": "a", "color": null }'}, "a"),
        ({"classification": "{'name': 'a', 'color': (1, 2, 3)}"}, "a"),
        ({"classification": '{"name": NaN, "color": null}'}, "unnamed"),
        ({"classification": None, "classification_name": "a", "name": "the first"}, "a"),
        ({"classification": {"name": 0}}, "0"),
        ({"Class": 2.0}, "2"),
    ],
)
def test_classes_in_geojson(tmp_path, nest, properties, name):
    assert areas(read(tmp_path, nest, with_properties(properties, 0, 0, 10))) == [(name, 100)]


def test_children_are_read_and_unclassified_cells_make_no_holes(tmp_path, nest):
    cell = with_properties({"objectType": "cell"}, 40, 40, 20)
    parent = with_properties({"classification": "tumour", "children": [feature("normal", 0, 0, 20), cell]}, 0, 0, 100)
    hierarchy = {"root": {"type": "Feature", "geometry": None, "properties": {"childObjects": [parent]}}}
    annotations = read(tmp_path, nest, hierarchy)
    assert labels_at(annotations, [10, 50]) == [0, 1]
    assert annotations.summary.endswith("2 shapes, leaving out 1 unclassified detections.")
    assert areas(read(tmp_path, nest, cell)) == [("unnamed", 400)]


def test_only_a_container_may_lack_a_geometry(tmp_path, nest):
    root = {"type": "Feature", "properties": {"objectType": "root"}}
    assert read(tmp_path, nest, [root, feature("a", 0, 0, 10)]).summary == "a.geojson: 1 shapes."
    with pytest.raises(ttt.Error, match="lacks 'geometry'"):
        read(tmp_path, nest, {"type": "Feature", "shape": feature("a", 0, 0, 10)["geometry"]})


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("a.ndpi.ndpa", b"", "NDPA.*QuPath"),
        ("a.xml", b"<annotations><ndpviewstate/></annotations>", "NDPA"),
        ("a.qpdata", b"", "Export objects as GeoJSON"),
        ("a.geojson", b" ", "it is empty"),
        ("a.h5", b"", "HDF5.*GeoJSON"),
        ("a.dat", b"\x89HDF\r\n", "HDF5"),
        ("a.PNG", b"", "mask image.*--masks"),
        ("a.gz", gzip.compress(b"II*\x00", mtime=0), "mask image"),
        ("a.json", b'{"images": [], "categories": []}', "COCO"),
    ],
)
def test_other_formats_are_refused_by_name(tmp_path, nest, file_name, content, message):
    (tmp_path / file_name).write_bytes(content)
    with pytest.raises(ttt.Error, match=message):
        ttt.read_annotations(tmp_path / file_name, nest)


def test_xml_is_read_from_an_archive(tmp_path, nest):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.xml", asap(("Rectangle", "a", [(0, 0), (10, 20)])).encode("utf-16"))
    assert areas(ttt.read_annotations(tmp_path / "a.zip", nest)) == [("a", 200)]


def write_scenes(path, *titles):
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for title in titles:
            tiff.write(np.zeros((32, 32, 3), np.uint8), photometric="rgb", metadata={"Name": title})
    return path


def folder_of(tmp_path, *file_names):
    (tmp_path / "drawn").mkdir()
    for name in file_names:
        (tmp_path / "drawn" / name).write_text(json.dumps([]))
    return tmp_path / "drawn"


@pytest.mark.parametrize(
    ("slide", "right", "wrong"),
    [
        ("scan.ome.tif", "Scan.geojson", "scan2.geojson"),
        ("scan.ome.tif", "scan.ome.xml", "scan.geojson"),
        ("scan.svs.ome.tiff", "scan.geojson.zip", "scan.txt"),
        ("S1.2.tif", "S1.2.annotations", "S1.geojson"),
        ("\N{LATIN SMALL LETTER E WITH ACUTE}.tif", "e\N{COMBINING ACUTE ACCENT}.tif.json.gz", "e.json"),
    ],
)
def test_a_slide_finds_its_own_file(tmp_path, slide, right, wrong):
    opened, folder = ttt.open_slide(write_scenes(tmp_path / slide, "only")), folder_of(tmp_path, right, wrong)
    assert annotations_file(opened, folder, 2).name == right


def test_a_missing_file_is_explained(tmp_path):
    folder = folder_of(tmp_path, "S1.geojson", "S1.2.tif.ndpa", "b.xml", "b.json")
    for name, message in (("S1.2.tif", r"name it S1\.2\.geojson.*NDPA"), ("b.tif", "leave exactly one")):
        with pytest.raises(ttt.Error, match=message):
            annotations_file(ttt.open_slide(write_scenes(tmp_path / name, "only")), folder, 1)


def test_a_misspelt_folder_and_a_zarr_store_are_explained(tmp_path, nest):
    (tmp_path / "masks.zarr").mkdir()
    for name, message in (("drawn", "does not exist"), ("masks.zarr", "is Zarr.*GeoJSON")):
        with pytest.raises(ttt.Error, match=message):
            annotations_file(nest, tmp_path / name, 2)


def test_each_scene_needs_its_own_file(tmp_path):
    path = write_scenes(tmp_path / "scan.ome.tif", "left", "middle", "right")
    first, second, third = (ttt.open_slide(path, scene=number) for number in (1, 2, 3))
    folder = folder_of(tmp_path, "scan.geojson", "scan.ome.tif - left.geojson", "scan-scene-2.geojson")
    assert annotations_file(first, folder, 3).name == "scan.ome.tif - left.geojson"
    assert annotations_file(second, folder, 3).name == "scan-scene-2.geojson"
    assert annotations_file(second, folder / "scan.geojson", 1).name == "scan.geojson"
    for given in (folder, folder / "scan.geojson"):
        with pytest.raises(ttt.Error, match=r"scan-scene-3\.geojson"):
            annotations_file(third, given, 3)


def test_no_pair_of_a_class_map_is_lost(tmp_path, nest, capsys):
    pairs = ["Gleason 3+4=7 = tumour", "fat, loose=", "a=Normal", "a=normal"]
    assert parse_class_map(pairs) == {"Gleason 3+4=7": "tumour", "fat, loose": None, "a": "normal"}
    read(tmp_path, nest, feature("a", 400, 400, 100))
    command = ["predict", str(nest.path), "--model", "lymph-node", "--out", str(tmp_path / "out")]
    for options, message in (
        (["a=tumour", "--class-map", "A=normal"], "both 'a=tumour' and 'A=normal'"),
        (["a=tumour,b=normal"], "put spaces between them"),
    ):
        assert main([*command, "--annotations", str(tmp_path / "a.geojson"), "--class-map", *options]) == 1
        assert message in capsys.readouterr().err


def test_matching_folds_each_name_only_a_few_times(tmp_path, nest, monkeypatch):
    count, folded, fold = 300, [], names.name_key
    annotations = read(tmp_path, nest, [feature(f"gland {number}", number, 0, 1) for number in range(count)])
    for module in (names, shapes):
        monkeypatch.setattr(module, "name_key", lambda text: folded.append(text) or fold(text))
    classes = [f"class {number}" for number in range(count)]
    mapping = {f"other {number}": name for number, name in enumerate(classes)}
    assert len(annotations.unmatched(classes, mapping)) == count
    assert annotations.labels(np.array([[0, 0, 1, 1]]), classes, mapping).tolist() == [-1]
    assert names.relabel(np.array([0]), classes, classes[::-1]).tolist() == [count - 1]
    assert len(folded) < 20 * count
