"""The parts of photos that the review's cards show, cut so that even the smallest box keeps its own pixels.

The review has too many cards to be sent their windows, so `framed` in review_data.js finds them by the same rules.
"""

import io
from base64 import b64encode
from dataclasses import dataclass

import numpy as np
from PIL import Image

Patch = tuple[float, float, float, float, str]  # x, y, width and height in the annotations' frame, and a data URL

_ASPECT = np.array([4, 3]) / 4
_SMALL_SHARE = 0.1  # of its pair's window: a box below this gets a close-up
_OVERVIEW_WIDTH = 160
_WEBP_LONGEST_SIDE = 16_383
_MOST_LOSSLESS_PIXELS = 64 * 48


@dataclass(frozen=True)
class _Cut:
    """The plan of a piece. Most are dropped for one sharp copy, so none has pixels until it is embedded."""

    region: np.ndarray  # x, y, width and height in the annotations' frame
    corners: tuple[float, float, float, float]  # in the photo's pixels
    size: tuple[int, int]  # once it is shrunk

    @property
    def pixels(self) -> int:
        return self.size[0] * self.size[1]

    @property
    def sharpness(self) -> float:
        return self.size[0] / self.region[2]


def pair_windows(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[N, 4] x, y, width and height of a view of each pair of `boxes` [N, 2, 4], in images of `sizes` [N, 2]."""
    return _windows(boxes[:, :, :2].min(axis=1), boxes[:, :, 2:].max(axis=1), sizes, margin=1.3, narrowest=64)


def close_ups(boxes: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[N, 2, 4] a view of each box alone, and [N, 2] whether the box is too small to judge without it."""
    near, far, pair_widths = boxes[..., :2], boxes[..., 2:], pair_windows(boxes, sizes)[:, None, 2]
    windows = _windows(near, far, sizes[:, None], margin=2.5, narrowest=24)
    is_small = (far - near).max(axis=2) < _SMALL_SHARE * pair_widths
    return windows, is_small & (2 * windows[..., 2] < pair_widths)


def patches(photo: Image.Image, size: np.ndarray, views: list[tuple[list[int], int]]) -> list[Patch]:
    """Pieces of a photo, to draw over one another, that cover it and show each window at the width asked for."""
    whole = [0, 0, *size.tolist()]
    cuts = {tuple(window): _cut(photo, size, window, width) for window, width in views}
    sharpest = max(cut.sharpness for cut in cuts.values())
    overview = _cut(photo, size, whole, _OVERVIEW_WIDTH)
    # One sharp copy is smaller than many pieces that overlap. Tiny pieces stay, as compression would blur them.
    is_smaller = size.prod() * sharpest**2 <= sum(cut.pixels for cut in [overview, *cuts.values()])
    if is_smaller and max(photo.size) <= _WEBP_LONGEST_SIDE:
        overview = _cut(photo, size, whole, round(size[0] * sharpest))
        cuts = {window: cut for window, cut in cuts.items() if cut.pixels <= _MOST_LOSSLESS_PIXELS}
    blurred_first = sorted(cuts.values(), key=lambda cut: cut.sharpness)
    return [_embedded(photo, cut) for cut in [overview, *blurred_first]]


def patch(photo: Image.Image, size: np.ndarray, window: list[int], width: int) -> Patch:
    """One window alone."""
    return _embedded(photo, _cut(photo, size, window, width))


def _windows(near: np.ndarray, far: np.ndarray, sizes: np.ndarray, margin: float, narrowest: int) -> np.ndarray:
    """Windows of 4 by 3 around the corners. One stays inside its image where it can, and is else centred on it."""
    wanted = np.minimum((far - near) * margin, sizes)
    widths = np.maximum((wanted / _ASPECT).max(axis=-1, keepdims=True), narrowest)
    extents = np.ceil(widths / 4) * 4 * _ASPECT
    spare = sizes - extents
    starts = np.where(spare < 0, spare / 2, np.clip((near + far - extents) / 2, 0, spare))
    return np.concatenate([starts.round(), extents], axis=-1).astype(int)


def _cut(photo: Image.Image, size: np.ndarray, window: list[int], width: int) -> _Cut:
    """The piece that covers the window, never enlarged. The photo need not be of the listed size."""
    scale, start = np.array(photo.size) / size, np.array(window[:2])
    near = np.floor(start * scale).clip(0, np.array(photo.size) - 1)
    far = np.ceil((start + window[2:]) * scale).clip(near + 1, photo.size)
    zoom = min(width / (window[2] * scale[0]), 1)
    shrunk = ((far - near) * zoom).round().clip(1, _WEBP_LONGEST_SIDE).astype(int)
    region = np.concatenate([near / scale, (far - near) / scale])
    return _Cut(region, (*near.tolist(), *far.tolist()), tuple(shrunk.tolist()))


def _embedded(photo: Image.Image, cut: _Cut) -> Patch:
    buffer, piece = io.BytesIO(), photo.resize(cut.size, box=cut.corners, reducing_gap=2)
    piece.save(buffer, "WEBP", quality=68, method=2, lossless=cut.pixels <= _MOST_LOSSLESS_PIXELS)
    x, y, width, height = cut.region.round(2).tolist()
    return x, y, width, height, f"data:image/webp;base64,{b64encode(buffer.getvalue()).decode()}"
