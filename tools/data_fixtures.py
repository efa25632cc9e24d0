"""Writes the NumPy files and images in tests/fixtures/data, with what Pillow and torchvision make of them."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torchvision.transforms import functional  # type: ignore[import-untyped]

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "data"


def write_arrays() -> None:
    counting = np.arange(24).reshape(2, 3, 4)
    np.save(FOLDER / "fortran.npy", np.asfortranarray(counting.astype(">f4")))
    with open(FOLDER / "version3.npy", "wb") as file:
        np.lib.format.write_array(file, counting.astype("u1"), version=(3, 0))
    np.savez(FOLDER / "stored.npz", x=np.asfortranarray(counting.astype("<i2")), flags=np.array([True, False]))
    np.savez(FOLDER / "number.npz", n=5)
    wide = [order + kind + width for order in "<>" for kind in "uif" for width in "248"]
    arrays: dict[str, Any] = {
        name: (counting - (0 if "u" in name else 12)).astype(name) for name in ["|u1", "|i1", *wide]
    }
    np.savez_compressed(FOLDER / "types.npz", **arrays)


def write_images() -> None:
    folder = FOLDER / "images"
    folder.mkdir(exist_ok=True)
    pixels = np.random.default_rng(0).integers(0, 256, (8, 12, 4), dtype="u1")
    alpha = Image.fromarray(pixels)
    rgb = alpha.convert("RGB")
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    files: dict[str, tuple[Image.Image, dict[str, Any]]] = {
        "rgb.png": (rgb, {}),
        "rgb.bmp": (rgb, {}),
        "alpha.png": (alpha, {}),
        "palette.png": (rgb.quantize(16), {}),
        "grey.png": (rgb.convert("L"), {}),
        "grey-alpha.png": (alpha.convert("LA"), {}),
        "turned.png": (rgb, {"exif": turned}),
        "rgb.jpg": (rgb, {"subsampling": 0}),
        "grey.jpg": (rgb.convert("L"), {}),
        "progressive.jpg": (rgb, {"subsampling": 0, "progressive": True}),
        "cmyk.jpg": (rgb.convert("CMYK"), {}),
        "turned.jpg": (rgb, {"subsampling": 0, "exif": turned}),
    }
    expected: dict[str, Any] = {}
    for name, (picture, options) in files.items():
        picture.save(folder / name, **options)
        expected[name] = functional.to_tensor(ImageOps.exif_transpose(Image.open(folder / name)).convert("RGB"))
    rgb.resize((24, 24)).save(folder / "restarts.jpg", progressive=True, restart_marker_rows=1)
    # Pillow clips 16 bits when it converts to RGB, so this reference is computed from the pixels.
    deep = pixels[..., :2].copy().view("<u2")[..., 0]
    Image.fromarray(deep).save(folder / "grey16.png")
    expected["grey16.png"] = torch.tensor(deep / 65535, dtype=torch.float32).expand(3, -1, -1)

    image = expected["rgb.png"]
    expected |= {
        "brightness": functional.to_tensor(rgb.convert("L")),
        "shrunk": functional.resize(image, [5, 7]),
        "stretched": functional.resize(image, [17, 9]),
        "shorter": functional.resize(image, [5]),
        "cropped": functional.center_crop(image, [7, 9]),
        "padded": functional.pad(image, [2]),
        "mirrored": functional.hflip(image),
        "upside down": functional.vflip(image),
        "normalized": functional.normalize(image, [0.1, 0.2, 0.3], [0.5]),
    }
    np.savez_compressed(folder / "expected.npz", **{name: it.numpy() for name, it in expected.items()})


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    write_arrays()
    write_images()
