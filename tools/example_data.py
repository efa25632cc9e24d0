"""Writes small sets of each kind of data that the `train` example reads, whole and damaged, into a folder."""

import shutil
import struct
import sys
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = ["ash", "birch", "cedar"]
random = np.random.default_rng(0)


def image(label: int, height: int, width: int) -> np.ndarray:
    """Noise, with a bright band at a height that tells the class."""
    pixels = random.integers(0, 120, (height, width), dtype=np.uint8)
    pixels[label * height // 3 : (label + 1) * height // 3] += 120
    return pixels


def write_idx(folder: Path, part: str, labels: list[int]) -> None:
    folder.mkdir(exist_ok=True)
    images = np.stack([image(label % 3, 9, 5) for label in labels])
    (folder / f"{part}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, *images.shape) + images.tobytes())
    (folder / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, len(labels)) + bytes(labels))


def main(root: Path) -> None:
    labels = [0, 1, 2] * 40
    rows = [f"{random.normal(9000 * label, 1000)},{CLASSES[label]},{random.normal(0, 0.1)}" for label in labels]
    (root / "table.csv").write_text("\n".join(["mass,kind,noise", *rows]))
    (root / "windows.csv").write_text("\n".join(["größe,kind,noise", *rows]), encoding="windows-1252")

    # Only the soil tells the kind. The new rows have another order of columns, no label, a gap and a formula.
    soils = ["clay", "loam", "sand"]
    rows = [f"t{index},{soils[label]},{index % 7},{CLASSES[label]}" for index, label in enumerate(labels)]
    (root / "trees.csv").write_text("\n".join(["tag,soil,age,kind", *rows]))
    (root / "new-trees.csv").write_text("age;soil;tag\n3;sand;007\n;clay;gap\n1;Loam;=1+1\n")

    for index, label in enumerate(labels):
        folder = root / "images" / CLASSES[label]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image(label, 13 + index % 7, 10 + index % 5)).save(folder / f"{index}.png")
    shutil.copytree(root / "images", root / "images-thumbnail")
    Image.fromarray(image(0, 13, 10)).resize((2, 2)).save(root / "images-thumbnail/ash/!.png")
    shutil.copytree(root / "images", root / "images-broken")
    (root / "images-broken/cedar/broken.png").write_bytes((root / "images/ash/0.png").read_bytes()[:60])

    for name, test_labels in [("idx", labels[:30]), ("idx-label", [0, 7]), ("idx-truncated", labels[:30])]:
        write_idx(root / name, "train", labels)
        write_idx(root / name, "t10k", test_labels)
    truncated = root / "idx-truncated/train-images-idx3-ubyte"
    truncated.write_bytes(truncated.read_bytes()[:-9])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
