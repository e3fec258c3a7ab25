"""The pieces of training photos that the review embeds, within a budget of bytes whatever the data set's size."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np
from jinja2.utils import htmlsafe_json_dumps
from PIL import Image

from nice.changes import NO_VOTER
from nice.ledger import Ledger
from nicest.display.report import crops
from nicest.display.report.cards import MOST_VOTERS, Cards
from sgg.data.annotations import Annotations
from sgg.data.images import read_image
from sgg.errors import UserError

_PAIR_WIDTH, _CLOSE_UP_WIDTH, _VOTER_WIDTH = 440, 160, 100  # in pixels
_MOST_WITH_VOTERS = 5_000  # voters without photos would fill the room only slowly


def card_photos(ledger: Ledger, cards: Cards, rows: np.ndarray, room: int) -> dict[str, dict[int, Any]]:
    """For as many of the first `rows` as take `room` bytes: `patches` by the page's image, and `voters` by its card.

    An image is cut once, for all its cards.
    """
    split, proposals, rows = ledger.split, ledger.proposals, rows[cards.places[rows] >= 0]
    images, rows_of_image = split.object_images[proposals.pairs[rows, 0]].tolist(), defaultdict(list)
    for row, image in zip(rows.tolist(), images, strict=True):
        rows_of_image[image].append(row)

    photos: dict[str, dict[int, Any]] = {"patches": {}, "voters": {}}
    for turn, (row, image) in enumerate(zip(rows.tolist(), images, strict=True)):
        new: dict[str, dict[int, Any]] = {}
        if (own := rows_of_image.pop(image, None)) and (photo := _photo(split, image)):
            pieces = crops.patches(photo, split.sizes[image], _views(split, proposals.pairs[own]))
            new["patches"] = {int(np.searchsorted(cards.images, image)): pieces}
        voters = proposals.voters[row, :MOST_VOTERS].tolist() if turn < _MOST_WITH_VOTERS else []
        if views := [_voter_view(split, voter[:2]) for voter in voters if voter[0] != NO_VOTER]:
            new["voters"] = {int(cards.places[row]): views}
        room -= json_bytes(new) if new else 0
        if room < 0:
            break
        for kind, added in new.items():
            photos[kind] |= added
    return photos


def json_bytes(value: Any) -> int:
    return len(htmlsafe_json_dumps(value, separators=(",", ":")))


def _views(split: Annotations, pairs: np.ndarray) -> list[tuple[list[int], int]]:
    boxes, sizes = split.clipped_boxes[pairs], split.sizes[split.object_images[pairs[:, 0]]]
    close_ups, is_small = crops.close_ups(boxes, sizes)
    views = [(window, _PAIR_WIDTH) for window in crops.pair_windows(boxes, sizes).tolist()]
    return views + [(window, _CLOSE_UP_WIDTH) for window in close_ups[is_small].tolist()]


def _voter_view(split: Annotations, pair: list[int]) -> list[Any]:
    """Its window, its boxes and its image."""
    image, boxes = split.object_images[pair[0]], split.clipped_boxes[pair]
    size, photo = split.sizes[image], _photo(split, image)
    window = crops.pair_windows(boxes[None], size[None])[0].tolist()
    pieces = [crops.patch(photo, size, window, _VOTER_WIDTH)] if photo else []
    return [window, boxes.round().astype(int).tolist(), {"size": size.tolist(), "patches": pieces}]


def _photo(split: Annotations, image: int) -> Image.Image | None:
    with suppress(UserError):
        return read_image(split, image)
    return None
