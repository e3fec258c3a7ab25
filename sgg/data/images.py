"""Reading pixels."""

import os
import struct
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain
from pathlib import Path

import imagesize
import numpy as np
from PIL import ExifTags, Image, ImageOps

from sgg import distributed
from sgg.data.annotations import Annotations
from sgg.errors import UserError, blame
from sgg.files import file_fingerprint, fingerprint
from sgg.process.progress import progress

MAX_PIXELS = 150_000_000
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS takes its place


def read_image(split: Annotations, image: int, *, flipped: bool = False) -> Image.Image:
    """Read an image as RGB, the way up that its boxes were drawn. A file that cannot be read is a `UserError`.

    Args:
        split: The annotations that name the file.
        image: Its row in them.
        flipped: Mirror it from left to right.
    """
    picture = read_picture(split.files[image], tuple(split.sizes[image]), ignore_exif=split.ignores_exif)
    return ImageOps.mirror(picture) if flipped else picture


def read_picture(
    source: Path | str | Image.Image, annotated_size: tuple[float, ...] = (), *, ignore_exif: bool = False
) -> Image.Image:
    """As RGB on a white ground, turned upright by its EXIF orientation unless told to `ignore_exif`.

    Whether a quarter turn was applied for the annotators shows in the shape of `annotated_size`, which then decides.
    """
    with nullcontext(source) if isinstance(source, Image.Image) else opened(Path(source)) as stored:
        upright = ImageOps.exif_transpose(stored)
        if upright.size != stored.size and annotated_size and annotated_size[0] != annotated_size[1]:
            ignore_exif = (annotated_size[0] > annotated_size[1]) == (stored.width > stored.height)
        picture = _as_rgb(stored if ignore_exif else upright)
    picture.info = {}  # so that reading it again does not turn it
    return picture


def _as_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode[0] in "IF":
        return _as_8_bits(picture).convert("RGB")
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")


def _as_8_bits(picture: Image.Image) -> Image.Image:
    """Deeper grey, which Pillow would clip. No file says which value is white, so the brightest pixel tells."""
    values = np.asarray(picture)
    darkest, brightest = float(values.min()), float(values.max())
    whites = (1, 255) if picture.mode == "F" else (255, 4095, 65535)
    for white in whites:
        if darkest >= 0 and brightest <= white and (white == whites[0] or brightest >= white / 16):
            shown = np.where(values == picture.info.get("transparency", -1), white, values)
            return Image.fromarray(np.rint(shown * (255 / white)).astype(np.uint8))
    raise UserError(f"its values run from {darkest:g} to {brightest:g}, so white is unknown; save it with 8 bits")


def header_size(path: str, *, upright: bool = False) -> tuple[int, int] | None:
    """Width and height from a file's header, if it can be read. Pillow would take three times as long."""
    with suppress(OSError, ValueError, struct.error), open(path, "rb") as file:
        size = imagesize.get(file, exif_rotation=upright)
        return size if min(size) > 0 else None
    return None


def require_readable(split: Annotations) -> None:
    """Decode this rank's share of the images."""
    own = range(len(split))[distributed.rank() :: distributed.world_size()]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(progress(pool.map(lambda image: read_image(split, image).size, own), "checking images", len(own)))


def images_fingerprint(split: Annotations) -> str:
    """A hash of the image files' contents, and of which way up they are read."""

    def of_file(path: Path) -> str:
        turn_ignored = split.ignores_exif and _is_turned(path)
        return file_fingerprint(path) + (" as stored" if turn_ignored else "")

    with ThreadPoolExecutor() as pool:
        own = np.array_split(split.files, distributed.world_size())[distributed.rank()]
        return fingerprint(list(chain(*distributed.all_gather(list(pool.map(of_file, map(Path, own)))))))


def _is_turned(path: Path) -> bool:
    """By half a turn or a mirror, which leave the image's shape alone."""
    with opened(path) as image:
        return image.getexif().get(ExifTags.Base.Orientation) in (2, 3, 4)


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    with blame(path, Image.DecompressionBombError, SyntaxError, struct.error), Image.open(path) as image:
        if image.width * image.height > MAX_PIXELS:
            raise UserError(f"it has over {MAX_PIXELS:,} pixels")
        yield image
