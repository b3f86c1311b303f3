import gzip
import json
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import feature, square, write_leica

import napari_ttt as ttt
from napari_ttt.cli import main
from napari_ttt.slides.annotations import reading

RING = {"type": "Polygon", "coordinates": [square(100, 100, 100), square(120, 120, 20)]}


def read(tmp_path, slide, content, name="a.geojson", **options):
    (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return ttt.read_annotations(tmp_path / name, slide, **options)


def areas(annotations):
    return [(name, round(geometry.area)) for geometry, name in annotations.shapes]


def asap(*shapes):
    def one(kind, group, points):
        corners = [f'<Coordinate Order="{n}" X="{x},0" Y="{y}.0"/>' for n, (x, y) in enumerate(points)]
        corners[:2] = corners[1::-1]
        listed = f"<Coordinates>{''.join(corners)}</Coordinates>"
        return f'<Annotation Type="{kind}" PartOfGroup="{group}">{listed}</Annotation>'

    return f"<ASAP_Annotations><Annotations>{''.join(one(*each) for each in shapes)}</Annotations></ASAP_Annotations>"


def imagescope(*regions):
    def one(kind, is_hole, points):
        corners = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in points)
        return f'<Region Type="{kind}" NegativeROA="{is_hole}"><Vertices>{corners}</Vertices></Region>'

    layer = '<Annotation Id="1" Name=""><Attributes><Attribute Name="Tumour" Value=""/></Attributes>'
    return (
        f"<Annotations>{layer}<Regions>{''.join(one(*each) for each in regions)}</Regions></Annotation></Annotations>"
    )


@pytest.mark.parametrize(
    "classification",
    ["Tumour", {"name": "Tumour", "color": [1, 2, 3]}, {"name": "Tumour", "colorRGB": -1}, {"names": ["Tumour"]}],
)
def test_every_shape_of_qupaths_geojson(tmp_path, nest, classification):
    one = {
        "type": "Feature",
        "id": "PathAnnotationObject",
        "geometry": RING,
        "properties": {"classification": classification},
    }
    parent = {"type": "Feature", "geometry": None, "properties": {"object_type": "root", "childObjects": [one]}}
    for content in (one, [one], {"type": "FeatureCollection", "features": [one]}, parent):
        assert areas(read(tmp_path, nest, content)) == [("Tumour", 9600)]
    assert areas(read(tmp_path, nest, RING)) == [("unnamed", 9600)]


def test_packed_files_windows_text_points_and_strays(tmp_path, nest):
    pair = {"type": "MultiPolygon", "coordinates": [[square(0, 0, 10)], [square(50, 0, 10)]]}
    content = json.dumps([pair, {"type": "Point", "coordinates": [1, 2]}, feature("far", 5000, 0, 10)], indent=1)
    (tmp_path / "a.geojson.gz").write_bytes(gzip.compress(content.encode()))
    (tmp_path / "b.JSON").write_bytes(content.replace("\n", "\r\n").encode("utf-8-sig"))
    with zipfile.ZipFile(tmp_path / "c.zip", "w") as archive:
        archive.writestr("c.geojson", content)
    for path in tmp_path.iterdir():
        annotations = ttt.read_annotations(path, nest)
        assert areas(annotations) == [("unnamed", 200)]
        assert "1 off the slide and 1 points or lines" in annotations.summary


def test_asap_and_imagescope_with_holes(tmp_path, nest):
    camelyon = asap(
        ("Polygon", "_0", square(0, 0, 100)), ("Spline", "_2", square(10, 10, 20)), ("Dot", "None", [(1, 1)])
    )
    assert areas(read(tmp_path, nest, camelyon, "a.xml")) == [("_0", 9600), ("_2", 400)]
    regions = (
        (0, 0, square(0, 0, 100)),
        (1, 1, square(10, 10, 20)),
        (2, 0, [(200, 200), (400, 300)]),
        (4, 0, square(0, 0, 9)),
    )
    ring, ellipse = areas(read(tmp_path, nest, imagescope(*regions), "a.xml"))
    assert (ring, ellipse[1]) == (("Tumour", 9600), pytest.approx(np.pi * 100 * 50, rel=0.01))


def test_only_qupath_counts_from_the_bounds(tmp_path, nest):
    slide = ttt.open_slide(write_leica(tmp_path / "a.scn", nest.read(0, 0, 512, 512), 3200, 1280))
    assert read(tmp_path, slide, RING).region().bounds == (3300, 1380, 3400, 1480)
    assert read(tmp_path, slide, RING, cropped=False).region().bounds == (100, 100, 200, 200)
    assert read(tmp_path, slide, asap(("Polygon", "a", square(100, 100, 100))), "a.xml").region().bounds[0] == 100


def test_labels_match_names_and_the_smallest_shape_wins(tmp_path, nest):
    shapes = [feature("benign", 10, 0, 10), feature(" TU MOUR ", 0, 0, 30), feature("ink", 20, 0, 20)]
    annotations, classes = read(tmp_path, nest, shapes), ["normal", "tumour"]
    boxes = np.array([[x, 0, 10, 10] for x in (0, 10, 20, 30, 40)])
    assert annotations.unmatched(classes) == ["benign", "ink"]
    assert annotations.labels(boxes, classes).tolist() == [1, -1, -1, -1, -1]
    assert annotations.labels(boxes, classes, {"Benign": "Normal", "*": "normal"}).tolist() == [1, 0, -1, -1, 0]
    with pytest.raises(ttt.Error, match="no class 'fat'"):
        annotations.labels(boxes, classes, {"ink": "fat"})


def test_every_real_file_loads(data):
    slide = ttt.open_slide(np.broadcast_to(np.uint8(255), (200_000, 200_000, 3)))
    found = {
        path.name: ttt.read_annotations(path, slide)
        for path in (data / "annotations").iterdir()
        if path.suffix != ".tsv"
    }
    assert len(found) == 8 and all(each.region().geometry.area > 0 for each in found.values())
    assert found["wsiprocess-CMU-1_classification.xml"].names == ["benign", "malignant"]
    assert "CaP" in found["histoqc-TCGA-EJ-5518-01Z-00-DX1.xml"].names
    assert found["histoqc-holed.geojson"].region().geometry.interiors


def test_the_command_scores_by_annotations(tmp_path, nest, lymph_node, capsys):
    read(tmp_path, nest, [feature("Metastasis", 400, 400, 300)], "HGSC-nest.geojson")
    options = ["--annotations", str(tmp_path), "--class-map", "metastasis=tumour", "--out", str(tmp_path / "out")]
    assert main(["predict", str(nest.path), "--model", "lymph-node", *options]) == 0
    labels = ttt.predict(nest, lymph_node, ttt.Region.box(400, 400, 300, 300)).labels
    assert f"On {len(labels)} annotated patches: accuracy {labels.mean():.0%}." in capsys.readouterr().out


def test_another_slides_file_and_a_misspelt_class_stop_before_the_work(tmp_path, nest, capsys):
    command = ["predict", str(nest.path), "--model", "lymph-node", "--out", str(tmp_path / "out"), "--annotations"]
    for x, mapping, message in ((9000, "*=normal", "drawn on this slide"), (100, "a=tumor", "no class 'tumor'")):
        read(tmp_path, nest, feature("a", x, 100, 300))
        assert main([*command, str(tmp_path / "a.geojson"), "--class-map", mapping]) == 1
        assert message in capsys.readouterr().err and not list(tmp_path.glob("out/*/*"))


def test_bombs_are_refused(tmp_path, nest, monkeypatch):
    entities = '<!DOCTYPE a [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;">]><Annotations>&b;</Annotations>'
    for name, content in (("a.xml", entities), ("a.json", "[" * 100_000), ("b.xml", "<svg/>")):
        with pytest.raises(ttt.Error, match=f"{name} cannot be read"):
            read(tmp_path, nest, content, name)
    monkeypatch.setattr(reading, "MAX_BYTES", 10**6)
    (tmp_path / "a.gz").write_bytes(gzip.compress(b" " * 10**7))
    with pytest.raises(ttt.Error, match="holds over 1 MB"):
        ttt.read_annotations(tmp_path / "a.gz", nest)


NUMBERS = st.integers(-5, 2000) | st.floats() | st.integers()
WORDS = st.sampled_from(["Polygon", "MultiPolygon", "Feature", "FeatureCollection", "GeometryCollection", "Point", "x"])
KEYS = st.sampled_from(
    ["type", "features", "geometry", "geometries", "coordinates", "properties", "classification", "names"]
)
JUNK = st.recursive(
    st.none() | NUMBERS | WORDS, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner)
)
POINTS = st.lists(st.tuples(NUMBERS, NUMBERS), max_size=7)
POLYGONS = st.fixed_dictionaries({"type": WORDS, "coordinates": st.lists(POINTS, max_size=3) | JUNK})
FEATURES = st.fixed_dictionaries({"type": st.just("Feature"), "geometry": POLYGONS, "properties": JUNK})
XML = st.builds(asap, st.tuples(st.just("Polygon"), st.sampled_from(["_0", "_2"]), POINTS)) | st.builds(
    imagescope, *[st.tuples(st.integers(0, 4), st.integers(0, 1), POINTS)] * 2
)


@settings(max_examples=400)
@given((JUNK | POLYGONS | st.lists(FEATURES, max_size=2)).map(json.dumps) | XML)
def test_any_input_gives_valid_shapes_or_an_error(tmp_path_factory, nest, content):
    with suppress(ttt.Error):
        annotations = read(tmp_path_factory.getbasetemp(), nest, content, "a.xml" if content[0] == "<" else "a.json")
        assert all(geometry.is_valid and geometry.area > 0 for geometry, _ in annotations.shapes)
        assert annotations.labels(np.array([[0, 0, 9, 9]]), ["x", "y"]).shape == (1,)
