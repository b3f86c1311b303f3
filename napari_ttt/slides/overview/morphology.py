"""Square neighbourhoods from shifted copies, which are many times faster than scipy's filters on a large overview."""

import numpy as np
from scipy import ndimage


def dilated(image: np.ndarray, radius: int) -> np.ndarray:
    """The greatest value within `radius` of each pixel."""
    return _spread(image, radius, np.maximum)


def eroded(image: np.ndarray, radius: int) -> np.ndarray:
    return _spread(image, radius, np.minimum)


def closed(image: np.ndarray, radius: int) -> np.ndarray:
    """With its narrow gaps filled."""
    return eroded(dilated(image, radius), radius)


def opened(image: np.ndarray, radius: int) -> np.ndarray:
    """Without its narrow parts."""
    return dilated(eroded(image, radius), radius)


def local_mean(image: np.ndarray) -> np.ndarray:
    """Of each pixel and its eight neighbours. The image's edge is repeated."""
    for axis in (0, 1):
        before = image.swapaxes(0, axis)
        image = image.astype(np.float32)
        after = image.swapaxes(0, axis)
        after[1:] += before[:-1]
        after[:-1] += before[1:]
        after[0] += before[0]
        after[-1] += before[-1]
    image /= 9
    return image


def square_sums(image: np.ndarray, side: int, dtype: type) -> np.ndarray:
    """Over each square of `side` pixels. The image's edge is repeated to fill the last ones."""
    if any(length % side for length in image.shape):
        image = np.pad(image, [(0, -length % side) for length in image.shape], mode="edge")
    rows: np.ndarray = image[::side].astype(dtype)
    for row in range(1, side):
        rows += image[row::side]
    sums = rows[:, ::side].copy()
    for column in range(1, side):
        sums += rows[:, column::side]
    return sums


def shrunk(image: np.ndarray, factor: int) -> np.ndarray:
    """The mean of each square of 8-bit pixels."""
    if factor == 1:
        return image
    sums = square_sums(image, factor, np.uint16 if factor <= 15 else np.uint32)
    return ((sums + factor**2 // 2) // factor**2).astype(np.uint8)


def enlarged(image: np.ndarray, factor: int, shape: tuple[int, ...]) -> np.ndarray:
    """Each pixel as a square of `factor`, cut to `shape`."""
    wide = np.empty((len(image), factor * image.shape[1]), image.dtype)
    for column in range(factor):
        wide[:, column::factor] = image
    return wide[:, : shape[1]].repeat(factor, 0)[: shape[0]]


def parts_with(mask: np.ndarray, evidence: np.ndarray, at_least: int) -> np.ndarray:
    """The connected parts of `mask` that hold this many pixels of `evidence`."""
    evidence = evidence & mask
    chosen = np.zeros_like(mask)
    if np.count_nonzero(evidence) >= at_least:
        parts, count = ndimage.label(mask, np.ones((3, 3)))
        has_enough = np.bincount(parts[evidence], minlength=count + 1) >= at_least
        chosen[mask] = has_enough[parts[mask]]
    return chosen


def small_enclosed_parts(mask: np.ndarray, max_pixels: float) -> np.ndarray:
    """The connected parts of `mask` that have fewer pixels than this, and do not reach the image's edge."""
    parts, count = ndimage.label(mask)
    # Counting runs of pixels along the rows is far quicker than counting the pixels.
    flat = parts.ravel()
    starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]])
    lengths = np.diff(starts, append=len(flat))
    is_small = np.bincount(flat[starts], lengths, count + 1) < max_pixels
    for edge in (0, parts[0], parts[-1], parts[:, 0], parts[:, -1]):
        is_small[edge] = False
    return is_small[flat[starts]].repeat(lengths).reshape(mask.shape)


def _spread(image: np.ndarray, radius: int, extreme: np.ufunc) -> np.ndarray:
    for axis in (0, 1):
        reached = 0
        while reached < radius:
            step = min(reached + 1, radius - reached)
            before = image.swapaxes(0, axis)
            image = image.copy()
            after = image.swapaxes(0, axis)
            extreme(after[step:], before[:-step], out=after[step:])
            extreme(after[:-step], before[step:], out=after[:-step])
            reached += step
    return image
