"""Reading pixels."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image, ImageOps

from sgg.data.annotations import Annotations
from sgg.errors import blame
from sgg.files import file_fingerprint, fingerprint


def read_image(path: Path, flipped: bool = False) -> Image.Image:
    """The image as RGB, upright by its EXIF orientation."""
    with blame(path, Image.DecompressionBombError, SyntaxError), Image.open(path) as stored:
        image = ImageOps.exif_transpose(stored).convert("RGB")
    return ImageOps.mirror(image) if flipped else image


def images_fingerprint(split: Annotations) -> str:
    """A hash of the image files' contents."""
    with ThreadPoolExecutor() as pool:
        return fingerprint(list(pool.map(file_fingerprint, map(Path, split.files))))
