"""Joining the pen strokes of one outline, which ImageScope and HALO store as separate regions."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from napari_ttt.slides.annotations.areas import area_of

_REACH_PX = 30  # ends this close meet, as in ASAP
_REACH_SHARE = 0.1  # of the distance between a stroke's own ends: long strokes are drawn zoomed out
_NEIGHBOURS = 6
_GAP_STEPS = 3  # a gap of this many of a stroke's longest steps is no side of a polygon


class Stroke(NamedTuple):
    points: np.ndarray  # (n, 2), with n ≥ 1
    name: str  # empty where it has none of its own
    place: int  # in its file

    @property
    def gap(self) -> float:
        return float(np.linalg.norm(self.points[-1] - self.points[0]))

    @property
    def is_unfinished(self) -> bool:
        """A polygon need not repeat its first corner, so a gap alone does not show it."""
        longest_step = np.linalg.norm(np.diff(self.points, axis=0), axis=1).max()
        return self.gap > max(_REACH_PX, _GAP_STEPS * longest_step)


def join_strokes(strokes: Sequence[Stroke]) -> Iterator[Stroke]:
    """Whole outlines. The strokes may be in any order and direction."""
    partners = _meeting_ends(strokes)
    is_used = np.zeros(len(strokes), bool)
    free_ends = [end for end in range(2 * len(strokes)) if end not in partners]
    for end in (*free_ends, *partners):  # a chain is followed from one of its ends, and what remains is rings
        chain = []
        while end >= 0 and not is_used[end // 2]:
            stroke = strokes[end // 2]
            chain.append(stroke._replace(points=stroke.points[::-1]) if end % 2 else stroke)
            is_used[end // 2] = True
            end = partners.get(end ^ 1, -1)
        if len(chain) > 1 and _is_one_outline(chain, is_ring=end >= 0):
            points, names, places = zip(*chain, strict=True)
            yield Stroke(np.concatenate(points), next(filter(None, names), ""), min(places))
        else:
            yield from chain


def _meeting_ends(strokes: Sequence[Stroke]) -> dict[int, int]:
    """Each end's partner, the nearest pairs first. Stroke i has the ends 2i and 2i + 1."""
    if len(strokes) < 2:
        return {}
    ends = np.concatenate([each.points[[0, -1]] for each in strokes])
    gaps = np.repeat([each.gap for each in strokes], 2)
    reaches = np.minimum(gaps / 2, np.maximum(_REACH_PX, _REACH_SHARE * gaps))
    distances, neighbours = KDTree(ends).query(ends, min(_NEIGHBOURS, len(ends)))
    rows, columns = np.nonzero(distances < np.minimum(reaches[:, None], reaches[neighbours]))
    partners: dict[int, int] = {}
    for pair in np.argsort(distances[rows, columns], kind="stable"):
        end, other = int(rows[pair]), int(neighbours[rows[pair], columns[pair]])
        if end // 2 != other // 2 and end not in partners and other not in partners:
            partners[end] = other
            partners[other] = end
    return partners


def _is_one_outline(chain: Sequence[Stroke], is_ring: bool) -> bool:
    if len({each.name for each in chain if each.name}) > 1:
        return False
    if not is_ring:
        return all(each.is_unfinished for each in chain)
    enclosed = _enclosed(np.concatenate([each.points for each in chain]))
    if any(each.is_unfinished for each in chain):
        return enclosed > 0
    # A polygon that was drawn twice also makes a ring, there and back, around less than either.
    return enclosed > max(_enclosed(each.points) for each in chain)


def _enclosed(points: np.ndarray) -> float:
    area = area_of(points)
    return 0 if area is None else area.area
