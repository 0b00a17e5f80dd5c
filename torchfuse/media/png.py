"""Fast PNG. kornia-rs is two to five times as fast as libpng but holds the GIL, so many threads use libpng."""

import struct
import zlib

import imagecodecs
import kornia_rs
import numpy as np
from PIL import Image

HEADER = 33  # bytes up to the end of IHDR
DEPTH = 24  # where IHDR gives the bits of a sample
_MODES = {"L": "mono", "RGB": "rgb", "RGBA": "rgba"}


def decode(data: bytes, image: Image.Image, many_threads: bool) -> np.ndarray | None:
    """The samples of a plain or a 16-bit file, which Pillow would cut to 8 bits. The rest are left to Pillow."""
    plain = data[DEPTH] == 8 and image.mode in _MODES and "transparency" not in image.info
    if data[DEPTH] == 16 or (plain and many_threads):
        return imagecodecs.png_decode(data)
    if not plain:
        return None
    try:
        return np.asarray(kornia_rs.io.decode_image_png_u8(data, image.size[::-1], _MODES[image.mode]))
    except Exception as error:  # all that it raises
        raise ValueError(str(error).rstrip(".")) from error


def metadata(data: bytes, image: Image.Image) -> Image.Exif:
    """Pillow would decode the pixels to look for EXIF after them, so ask it only where there may be some."""
    return image.getexif() if b"eXIf" in data[-(2**16) :] else Image.Image.getexif(image)


def encode(array: np.ndarray, profile: bytes | None, many_threads: bool) -> bytes:
    if many_threads:
        data = bytes(imagecodecs.png_encode(array, level=1, strategy=zlib.Z_RLE, filter=imagecodecs.PNG.FILTER.UP))
    else:
        data = kornia_rs.image.Image(array).encode("png", compress_level=1)
    if not profile:
        return data
    chunk = b"iCCP" + b"ICC profile\0\0" + zlib.compress(profile)
    return (
        data[:HEADER] + struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[HEADER:]
    )
