"""Reading pixels, and checking and hashing the files that hold them."""

import hashlib
import os
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

import imagesize
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from sgg.data.annotations import Annotations
from sgg.data.file_memo import Questions, facts_of
from sgg.errors import UserError, blame
from sgg.files import fingerprint

_TAIL_BYTES = 8192
_COMPRESSED = (".jpg", ".jpeg", ".png", ".webp")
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


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    with blame(path), _opened(path) as image:
        yield image


@contextmanager
def _opened(source: Path | BinaryIO) -> Iterator[Image.Image]:
    try:
        with Image.open(source) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UserError(f"it has over {MAX_PIXELS:,} pixels")
            yield image
    except UnidentifiedImageError as error:
        raise UserError("cannot identify image file") from error
    except (Image.DecompressionBombError, SyntaxError, struct.error) as error:
        raise UserError(str(error)) from error


def header_size(path: str, *, upright: bool = False) -> tuple[int, int] | None:
    """Width and height from a file's header, if it can be read."""
    with suppress(OSError, ValueError), open(path, "rb") as file:
        return _size(file, upright)
    return None


def header_sizes(paths: Sequence[str], *, upright: bool = False) -> list[Sequence[int] | None]:
    """The `header_size` of many files."""
    name = "upright size" if upright else "size"
    questions: Questions = {name: lambda file, _: _size(file, upright), "mark": _mark}
    return [facts.get(name) for facts in facts_of(paths, questions)]


def content_marks(split: Annotations) -> list[int]:
    """A quick 64-bit hash of each image's file. It is 0 for one that is empty or cannot be read."""
    return [facts.get("mark", 0) for facts in facts_of(split.files.tolist(), {"mark": _mark})]


def images_fingerprint(split: Annotations, *, decode: bool = False) -> str:
    """Hash the image files' contents, and which way up they are read. With `decode`, a damaged image is refused."""
    questions: Questions = {
        "hash": lambda file, _: hashlib.sha256(file.read()).hexdigest()[:16],
        "mark": _mark,
        **({"turned": _is_turned} if split.ignores_exif else {}),
        **({"decodes": _decodes} if decode else {}),
    }
    files = facts_of(split.files.tolist(), questions, whole=True)
    return fingerprint([one["hash"] + (" as stored" if split.ignores_exif and one["turned"] else "") for one in files])


def _size(file: BinaryIO, upright: bool) -> tuple[int, int] | None:
    """Pillow would take three times as long."""
    size = imagesize.get(file, exif_rotation=upright)
    return size if min(size) > 0 else None


def _mark(file: BinaryIO, path: str) -> int:
    """A compressed image's size and last bytes tell it apart, which spares reading it all."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - _TAIL_BYTES, 0) if path.lower().endswith(_COMPRESSED) else 0)
    return int.from_bytes(hashlib.sha256(b"%d " % size + file.read()).digest()[:8]) if size else 0


def _is_turned(file: BinaryIO, _: str) -> bool:
    """By half a turn or a mirror, which leave the image's shape alone."""
    with _opened(file) as image:
        return image.getexif().get(ExifTags.Base.Orientation) in (2, 3, 4)


def _decodes(file: BinaryIO, _: str) -> bool:
    with _opened(file) as image:
        image.draft(None, (1, 1))  # at an eighth of its size, a JPEG is still read to its end, but sooner
        read_picture(image)
    return True
