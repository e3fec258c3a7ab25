"""Reading pixels."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from PIL import Image, ImageOps
from tqdm import tqdm

from sgg.data.annotations import Annotations
from sgg.errors import UserError, blame
from sgg.files import file_fingerprint, fingerprint


def read_image(split: Annotations, image: int, *, flipped: bool = False) -> Image.Image:
    """The image as RGB, upright by its EXIF orientation unless its annotated size is that of the stored pixels."""
    with _opened(split.path(image)) as stored:
        upright = ImageOps.exif_transpose(stored)
        picture = (stored if upright.size != stored.size == tuple(split.sizes[image]) else upright).convert("RGB")
    return ImageOps.mirror(picture) if flipped else picture


def stored_size(path: Path) -> tuple[int, int] | None:
    """Width and height from a file's header, if it can be read."""
    with suppress(UserError), _opened(path) as stored:
        return stored.size
    return None


def require_readable(split: Annotations) -> None:
    """Decode every image once."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sizes = pool.map(lambda image: read_image(split, image).size, range(len(split)))
        list(tqdm(sizes, "checking images", len(split), unit="image", leave=False, disable=None))


def images_fingerprint(split: Annotations) -> str:
    """A hash of the image files' contents."""
    with ThreadPoolExecutor() as pool:
        return fingerprint(list(pool.map(file_fingerprint, map(Path, split.files))))


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    with blame(path, Image.DecompressionBombError, SyntaxError), Image.open(path) as image:
        yield image
