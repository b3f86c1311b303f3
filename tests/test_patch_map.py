"""A map's lookups and pictures, against plain loops over its boxes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import napari_ttt as ttt
from napari_ttt.data.slide_patches import SlidePatches
from napari_ttt.inference.patch_map import MapFiller, PatchMap
from napari_ttt.slides.grid import Grid
from napari_ttt.slides.marks import Mark, marks_by_cell

SLIDE = ttt.open_slide(np.zeros((80, 112, 3), np.uint8), mpp=2)


def random_map(seed, split):
    random = np.random.default_rng(seed)
    grid = Grid.covering(112, 80, 32, 16).split_up_to(split)
    cells = grid.cells_in(None)
    cells = cells[np.sort(random.choice(len(cells), 9, replace=False))]
    probabilities = random.dirichlet(np.ones(3), (9, split**2)).astype(np.float32)
    return PatchMap(SlidePatches(SLIDE, grid, cells, 32, 9), {"probabilities": probabilities}, ["a", "b", "c"])


@given(st.integers(0, 1000), st.sampled_from([1, 2, 4]))
def test_each_row_is_found_and_painted_where_its_box_is_centred(seed, split):
    found = random_map(seed, split)
    side = 16 // split
    expected = np.full((4 * split, 6 * split), -1)
    for row, (x, y, width, height) in enumerate(found.boxes):
        centre_x, centre_y = x + width / 2, y + height / 2
        assert found.row_at(centre_x, centre_y) == row
        expected[int((centre_y - 8) // side), int((centre_x - 8) // side)] = found.probabilities[row].argmax()
    assert np.array_equal(found.label_picture, expected)
    np.testing.assert_allclose(
        found.areas_mm2, [(expected == label).sum() * (2 * side / 1000) ** 2 for label in range(3)]
    )
    for row, column in np.argwhere(expected < 0):
        assert found.row_at(8 + (column + 0.5) * side, 8 + (row + 0.5) * side) is None
    assert [found.row_at(*point) for point in [(-1, 20), (20, 500), (110, 10)]] == [None] * 3


@pytest.mark.parametrize("split", [1, 2])
def test_a_score_joins_by_patch_and_lines_up_with_the_boxes(split):
    found = random_map(0, split)
    scores = PatchMap(found.patches.subset(np.array([1, 4])), {"doubt": np.array([10.0, 40.0])})
    joined = found.joined(scores)
    expected = [np.nan, 10, np.nan, np.nan, 40, *[np.nan] * 4]
    np.testing.assert_array_equal(joined["doubt"], np.repeat(expected, split**2))
    assert len(joined.values) == len(joined.boxes)
    with pytest.raises(ttt.Error, match="choose from probabilities, doubt"):
        joined["shift"]


def test_a_snapshot_stays_as_it_was_and_what_never_comes_is_missing():
    whole = random_map(1, 1)
    values = whole.columns["probabilities"]
    filler = MapFiller(PatchMap.blank_class_map(whole.patches, whole.classes))
    filler.add(np.array([5, 2]), values[[5, 2]])
    early = filler.snapshot({})
    filler.add(np.array([2, 7]), values[[0, 7]])
    assert np.flatnonzero(early.labels >= 0).tolist() == [2, 5]
    assert (early.label_picture >= 0).sum() == 2
    finished = filler.finish({})
    assert np.array_equal(finished.probabilities, whole.probabilities[[2, 5, 7]])
    assert np.array_equal(finished.missing_boxes, whole.boxes[[0, 1, 3, 4, 6, 8]])


@given(st.lists(st.builds(Mark, st.integers(8, 103), st.integers(8, 71), st.sampled_from("abc")), max_size=30))
def test_the_mark_nearest_a_cells_centre_speaks_for_it_in_any_order(marks):
    grid = Grid.covering(112, 80, 32, 16)
    found = marks_by_cell(marks, grid)
    assert found == marks_by_cell(marks[::-1], grid)
    assert set(found) == {((y - 8) // 16, (x - 8) // 16) for x, y, _ in marks}
    for (row, column), chosen in found.items():
        inside = [mark for mark in marks if ((mark.y - 8) // 16, (mark.x - 8) // 16) == (row, column)]
        distances = {mark: np.hypot(mark.x - 16 * (column + 1), mark.y - 16 * (row + 1)) for mark in inside}
        assert distances[chosen] == min(distances.values())
