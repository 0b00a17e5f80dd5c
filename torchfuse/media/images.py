"""Read and write images as upright (C, H, W) uint8 or uint16 tensors: grey, RGB or RGBA."""

import io
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import kornia_rs
import numpy as np
import torch
from PIL import ExifTags, Image, ImageCms
from torch import Tensor

from torchfuse.media.files import atomic

FORMATS = {
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".webp": "WEBP",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".bmp": "BMP",
}
MAX_PIXELS = 300_000_000

_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True},
}
# By EXIF orientation: whether to swap the axes, then which axes to flip.
_UPRIGHT = {2: (0, [1]), 3: (0, [0, 1]), 4: (0, [0]), 5: (1, []), 6: (1, [1]), 7: (1, [0, 1]), 8: (1, [0])}
_PNG_HEADER = 33  # bytes up to the end of IHDR
_PNG_END = b"IEND\xaeB`\x82"
_PNG_DEPTH = 24  # where IHDR gives the bits of a sample


class Picture(NamedTuple):
    pixels: Tensor
    profile: bytes | None = None  # ICC


def read(path: Path) -> Picture:
    try:
        with Image.open(path, formats=sorted(set(FORMATS.values()))) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"{image.width}x{image.height} is over {MAX_PIXELS // 10**6} megapixels")
            array, profile = _decode(image, path)
    except FileNotFoundError:
        raise FileNotFoundError(f"{path} does not exist.") from None
    except (OSError, ValueError, RuntimeError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path} cannot be read as a PNG, JPEG, WebP, TIFF or BMP image: {error}.") from error
    array = np.atleast_3d(array)
    if array.shape[2] == 2:
        array = array[:, :, [0, 0, 0, 1]]
    return Picture(torch.from_numpy(np.ascontiguousarray(array)).permute(2, 0, 1), profile)


def _decode(image: Image.Image, path: Path) -> tuple[np.ndarray, bytes | None]:
    profile = image.info.get("icc_profile") or None
    if image.mode in ("F", "I"):
        raise ValueError("its samples are floats or signed. Save it with 8 or 16 bits")
    array = _decode_deep(image, path)
    if array is None:
        image.load()  # turns a TIFF upright, and then drops its orientation
        converted = image
        if image.mode == "CMYK" and profile:
            converted = ImageCms.profileToProfile(
                image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
            ) or image  # fmt: skip
        mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
        array = np.array(converted if converted.mode == mode else converted.convert(mode))
    swap, flips = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1), (0, []))
    return np.flip(array.swapaxes(0, 1) if swap else array, tuple(flips)), profile


def _decode_deep(image: Image.Image, path: Path) -> np.ndarray | None:
    """The samples of a 16-bit file, which Pillow would cut to 8 bits."""
    if image.format == "PNG":
        with path.open("rb") as file:
            deep = file.read(_PNG_HEADER)[_PNG_DEPTH] == 16
        return imagecodecs.png_decode(path.read_bytes()) if deep else None
    tags = getattr(image, "tag_v2", {})
    if 16 not in tags.get(ExifTags.Base.BitsPerSample, ()) or image.mode == "CMYK":
        return None
    array = imagecodecs.tiff_decode(path.read_bytes())
    planar = array.ndim == 3 and tags.get(ExifTags.Base.PlanarConfiguration) == 2
    array = np.moveaxis(array, 0, 2) if planar else array
    return ~array if tags.get(ExifTags.Base.PhotometricInterpretation) == 0 else array


def harmonise(pictures: Sequence[Picture]) -> tuple[list[Tensor], bytes | None]:
    """Bring same-sized pictures to the greatest depth and channels among them, with the first alpha and profile."""
    arrays = [picture.pixels.permute(1, 2, 0).numpy() for picture in pictures]
    if any(array.dtype == np.uint16 for array in arrays):
        arrays = [array if array.dtype == np.uint16 else array * np.uint16(257) for array in arrays]
    if any(array.shape[2] > 1 for array in arrays):
        arrays = [array if array.shape[2] > 1 else array.repeat(3, 2) for array in arrays]
    alpha = next((array[:, :, 3:] for array in arrays if array.shape[2] == 4), None)
    if alpha is not None:
        arrays = [array if array.shape[2] == 4 else np.concatenate([array, alpha], 2) for array in arrays]
    space = b"GRAY" if arrays[0].shape[2] == 1 else b"RGB "
    profile = next((p.profile for p in pictures if p.profile and p.profile[16:20] == space), None)
    return [torch.from_numpy(array).permute(2, 0, 1) for array in arrays], profile


def read_together(paths: Sequence[Path]) -> tuple[list[Tensor], bytes | None]:
    """Read versions of one scene as tensors of one shape and dtype, with the profile that describes them."""
    pictures = [read(path) for path in paths]
    sizes = [f"{picture.pixels.shape[2]}x{picture.pixels.shape[1]}" for picture in pictures]
    if len(set(sizes)) > 1:
        found = ", ".join(f"{path} is {size}" for path, size in zip(paths, sizes, strict=True))
        raise ValueError(f"Sizes differ: {found}. Crop or resize them to one size.")
    return harmonise(pictures)


def format_of(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise ValueError(f"{path} needs one of these extensions: {', '.join(FORMATS)}.")
    return FORMATS[path.suffix.lower()]


def write(path: Path, picture: Picture) -> None:
    """Save in the format that the extension names. JPEG, WebP and BMP hold 8 bits."""
    kind = format_of(path)
    array = np.ascontiguousarray(picture.pixels.permute(1, 2, 0).cpu().numpy())
    if array.shape[2] == 4 and kind in ("JPEG", "BMP"):
        if (array[:, :, 3] != np.iinfo(array.dtype).max).any():
            raise ValueError(f"{path} cannot hold this image's transparency. Use .png, .webp or .tif.")
        array = array[:, :, :3]
    with atomic(path) as scratch:
        if kind == "PNG":
            _write_png(scratch, array, picture.profile)
        elif kind == "TIFF":
            scratch.write_bytes(_encode_tiff(array, picture.profile))
        else:
            scratch.write_bytes(_encode_8_bit(array, picture.profile, kind))


def _encode_8_bit(array: np.ndarray, profile: bytes | None, kind: str) -> bytes:
    array = (array / 257).round().astype(np.uint8) if array.dtype == np.uint16 else array
    image, encoded = Image.fromarray(array[:, :, 0] if array.shape[2] == 1 else array), io.BytesIO()
    # Given a file, Pillow does not notice when the disk takes only part of a JPEG.
    image.save(encoded, kind, icc_profile=profile, **_SAVE_OPTIONS.get(kind, {}))
    return encoded.getvalue()


def _encode_tiff(array: np.ndarray, profile: bytes | None) -> bytes | bytearray:
    grey, alpha = array.shape[2] == 1, array.shape[2] == 4
    return imagecodecs.tiff_encode(
        array[:, :, 0] if grey else array,
        photometric="minisblack" if grey else "rgb",
        planarconfig="contig",
        extrasample="unassalpha" if alpha else None,
        compression="deflate",
        iccprofile=profile,
    )


def _write_png(path: Path, array: np.ndarray, profile: bytes | None) -> None:
    # kornia-rs encodes ten times as fast as Pillow and keeps 16 bits, but knows no profiles.
    encode = kornia_rs.io.write_image_png_u16 if array.dtype == np.uint16 else kornia_rs.io.write_image_png_u8
    try:
        encode(str(path), array, {1: "mono", 3: "rgb", 4: "rgba"}[array.shape[2]])
    except Exception as error:  # all that it raises
        raise OSError(f"{path.parent} cannot be written to: {error}") from error
    data = path.read_bytes()
    if not data.endswith(_PNG_END):  # it ignores a failure to write the last chunk
        raise OSError(f"{path.parent} cannot be written to: the file was cut short. Free some space.")
    if profile:
        chunk = b"iCCP" + b"ICC profile\0\0" + zlib.compress(profile)
        framed = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        path.write_bytes(data[:_PNG_HEADER] + framed + data[_PNG_HEADER:])
