"""From image files of any size and colour mode to one array of bytes."""

import math
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageOps

from unskew.core.errors import InputError

# Pillow knows more, but reads some of those by starting another program.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
}
MOST_PIXELS = 80_000_000
MOST_BYTES = 16 * 10**9
GREY_MODES = ("1", "L", "LA", "I", "F")
SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations
CHUNK_IMAGES = 256


@dataclass(frozen=True)
class Picture:
    """An image file, on disk or in an archive."""

    name: str
    open: Callable[[], IO[bytes]]

    @classmethod
    def at(cls, path: Path) -> "Picture":
        return cls(str(path), lambda: path.open("rb"))


def measure(pictures: Sequence[Picture]) -> list[tuple[int, int, int]]:
    """Each picture's channels, height and width, the right way up."""
    shapes = []
    with _without_warnings():
        for picture in pictures:
            with _opened(picture) as image:
                width, height = image.size
                # Asking a PNG for its EXIF would decode it whole.
                if "exif" in image.info and _orientation(image) in SIDEWAYS:
                    width, height = height, width
                shapes.append((1 if _is_grey(image) else 3, height, width))
    return shapes


def decode(pictures: Sequence[Picture], shape: Sequence[int]) -> np.ndarray:
    """All the pictures as bytes of one shape: (channels, height, width)."""
    if (size := len(pictures) * math.prod(shape)) > MOST_BYTES:
        raise InputError(
            f"{len(pictures):,} images of {shape[2]}×{shape[1]} pixels take {size / 1e9:,.0f} GB, "
            f"and the limit is {MOST_BYTES / 1e9:.0f} GB. Lower --image-size or give fewer."
        )
    pixels = np.empty((len(pictures), *shape), np.uint8)

    def fill(start: int) -> None:
        for row, picture in enumerate(pictures[start : start + CHUNK_IMAGES], start):
            with _opened(picture) as image:
                pixels[row] = _fitted(image, *shape)

    with _without_warnings(), ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        list(pool.map(fill, range(0, len(pictures), CHUNK_IMAGES)))
    return pixels


def _without_warnings() -> warnings.catch_warnings:
    """Pillow warns of odd metadata, which is harmless, and of sizes that we refuse anyway."""
    return warnings.catch_warnings(action="ignore")


@contextmanager
def _opened(picture: Picture) -> Iterator[Image.Image]:
    try:
        with picture.open() as file, Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise InputError(
            f"The image {picture.name} has more than {MOST_PIXELS:,} pixels. Shrink it or cut it up."
        ) from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        cause = "it is no image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(
            f"Cannot read the image {picture.name} ({cause}). Replace or remove it."
        ) from None


def _orientation(image: Image.Image) -> int | None:
    return image.getexif().get(ExifTags.Base.Orientation)


def _is_grey(image: Image.Image) -> bool:
    return image.mode.partition(";")[0] in GREY_MODES


def _fitted(image: Image.Image, channels: int, height: int, width: int) -> np.ndarray:
    side = 2 * max(height, width)
    image.draft(None, (side, side))  # a large JPEG decodes several times faster at a lower scale
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode[0] in "IF":
        image = _stretched(image)
    elif image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(height, width, channels).transpose(2, 0, 1)


def _stretched(image: Image.Image) -> Image.Image:
    """Scans use an unknown part of their 16 or 32 bits, so each is spread over 0 to 255."""
    values = np.asarray(image, np.float32)
    if not np.isfinite(values).all():
        raise ValueError("some pixels are NaN or infinite")
    scaled = (values - values.min()) * (255 / (np.ptp(values) or 1))
    return Image.fromarray(scaled.round().astype(np.uint8))
