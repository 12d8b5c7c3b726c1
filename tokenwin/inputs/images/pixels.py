"""Decode an image, turn it upright, make it RGB and resize it. Only this module imports Pillow."""

import io
import math
import threading
from contextlib import nullcontext
from typing import Any

from tokenwin.errors import gist, missing_extra
from tokenwin.run.problem import UnreadImage
from tokenwin.text.pictures import BadImage

try:
    from PIL import Image, ImageOps, UnidentifiedImageError
except ImportError as error:
    raise missing_extra("Reading images", "vision") from error

MAX_PIXELS = 64_000_000  # decoded, that is a quarter of a gigabyte
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")  # others, such as EPS, would run a program
_SHARED = threading.Lock()  # problems may share a Pillow image, which reads its file when it is first used
_WHITE = (255, 255, 255)


def upright_rgb(source: bytes | Any) -> Image.Image:
    """From a file's bytes or a Pillow image, which is left as it was."""
    try:
        image = Image.open(io.BytesIO(source), formats=_FORMATS) if isinstance(source, bytes) else source
        _check_size(*image.size)
        with _SHARED if image is source else nullcontext():
            upright = ImageOps.exif_transpose(image)  # always a copy
        return _rgb(upright)
    except BadImage:
        raise
    except UnidentifiedImageError as error:
        raise BadImage(f"it is not a {', '.join(_FORMATS[:-1])} or {_FORMATS[-1]} file") from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise BadImage(f"it is over the limit of {MAX_PIXELS:,} pixels") from error
    except MemoryError:
        raise
    except Exception as error:  # each of Pillow's decoders has errors of its own
        raise BadImage(f"it is damaged ({gist(error)})") from error


def unpickled(state: list[Any]) -> Any:
    """From what Pillow pickles, without running any of it."""
    info, mode, (width, height), palette, data = state[:5]
    try:
        _check_size(width, height)
    except BadImage as error:
        return UnreadImage(f"An image cannot be used: {error}.")
    image = Image.frombytes(mode, (width, height), data)
    if palette and mode in ("P", "PA"):
        image.putpalette(palette)
    image.info = {name: info[name] for name in ("transparency", "exif") if name in info}
    if isinstance(image.info.get("transparency"), list):
        image.info["transparency"] = tuple(image.info["transparency"])
    return image


def _check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise BadImage(f"it has {width:,} x {height:,} pixels, and the limit is from 1 to {MAX_PIXELS:,}")


def _rgb(image: Any) -> Image.Image:
    if image.mode.startswith("I;16") or (image.mode == "I" and image.getextrema()[1] > 255):
        image = image.convert("I").point(lambda value: value * (1 / 256))  # converting would clip to white
    if image.mode in ("RGBA", "LA", "PA", "RGBa") or "transparency" in image.info:
        # Dropping the alpha would turn a clear background black, and hide black lines on it.
        image = Image.alpha_composite(Image.new("RGBA", image.size, _WHITE), image.convert("RGBA"))
    rgb: Image.Image = image.convert("RGB")
    rgb.info = {}  # so that only the pixels decide the hash
    return rgb


def resized(image: Image.Image, min_pixels: int | None, max_pixels: int | None) -> Image.Image:
    """With EasyR1's arithmetic, since the size decides the number of tokens."""
    if max_pixels and image.width * image.height > max_pixels:
        image = _scaled(image, max_pixels)
    if min_pixels and image.width * image.height < min_pixels:
        image = _scaled(image, min_pixels)
    return image


def _scaled(image: Image.Image, pixels: int) -> Image.Image:
    factor = math.sqrt(pixels / (image.width * image.height))
    size = max(int(image.width * factor), 1), max(int(image.height * factor), 1)
    _check_size(*size)
    return image.resize(size)


def blank(width: int, height: int) -> Image.Image:
    return Image.new("RGB", (width, height), _WHITE)


def small_jpeg(png: bytes, side: int) -> bytes:
    image, file = upright_rgb(png), io.BytesIO()
    image.thumbnail((side, side))
    image.save(file, "JPEG", quality=80, subsampling=0)  # which keeps thin coloured lines
    return file.getvalue()


def png_of(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1)  # the default is several times slower, for a tenth less
    return file.getvalue()
