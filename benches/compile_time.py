"""Times `cargo check` after an edit of a crate of derived cells, against Burn's derive.

Run from anywhere: python benches/compile_time.py. The first run also checks both libraries' dependencies.
With --release it gives the CPU time of an optimised build of 200 such cells, each with a `forward`.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Library:
    name: str
    dependency: str
    imports: str
    derive: str
    parameter: str


LAYERS = Library(
    "layers",
    f"layers-core = {{ path = {str(ROOT / 'layers-core')!r} }}",
    "use layers_core::prelude::*;",
    "#[derive(Cell)]",
    "Param",
)
BURN = Library(
    "burn",
    'burn = { version = "=0.22.1", default-features = false, features = ["std", "flex"] }',
    "use burn::{module::{Module, Param}, nn::{Dropout, Linear}, tensor::Tensor};",
    "#[derive(Module, Debug)]",
    "Param<Tensor<1>>",
)


def source(library: Library, cells: int, edit: int) -> str:
    """Equal structs for both libraries. An edit renames a field of one."""

    def cell(index: int) -> str:
        inner = f"inner: Option<Cell{index - 1}>," if index % 4 else ""
        first = f"up{edit}" if index == cells // 2 else "up"
        fields = f"{first}: Linear, down: Linear, drop: Dropout, heads: Vec<Linear>, gain: {library.parameter},"
        return f"{library.derive}\npub struct Cell{index} {{ {fields} width: usize, {inner} }}\n"

    return "".join([library.imports, "\n", *map(cell, range(cells))])


class Crate:
    def __init__(self, folder: Path, library: Library, cells: int) -> None:
        name = f"{library.name}-{cells}"
        self.folder, self.target, self.library, self.cells = folder / name, folder / "target", library, cells
        (self.folder / "src").mkdir(parents=True, exist_ok=True)
        manifest = f'[package]\nname = "{name}"\nedition = "2024"\n[dependencies]\n{library.dependency}\n[workspace]\n'
        (self.folder / "Cargo.toml").write_text(manifest)
        if not (self.folder / "Cargo.lock").exists():
            shutil.copy(ROOT / "Cargo.lock", self.folder)

    def check(self, edit: int) -> float:
        (self.folder / "src/lib.rs").write_text(source(self.library, self.cells, edit))
        start = time.perf_counter()
        subprocess.run(["cargo", "check", "--quiet", "--target-dir", self.target], cwd=self.folder, check=True)
        return time.perf_counter() - start

    def build(self, edit: int) -> float:
        body = "{ fn forward(&self, x: &Tensor) -> Result<Tensor> { x.apply(&self.down)?.apply(&self.drop) } }"
        forwards = "".join(f"impl Forward for Cell{index} {body}\n" for index in range(self.cells))
        (self.folder / "src/lib.rs").write_text(source(self.library, self.cells, edit) + forwards)
        start = os.times().children_user
        command = ["cargo", "build", "--release", "--quiet", "--target-dir", str(self.target)]
        subprocess.run(command, cwd=self.folder, check=True)
        return os.times().children_user - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edits", type=int, default=3, help="timed edits of each crate; 0 only prepares")
    parser.add_argument("--folder", type=Path, default=ROOT / "target/compile-time", help="for the generated crates")
    parser.add_argument("--release", action="store_true", help="time an optimised build")
    options = parser.parse_args()

    if options.release:
        crate = Crate(options.folder, LAYERS, 200)
        times = [crate.build(edit) for edit in range(options.edits + 1)]
        print(f"200 cells in release: {statistics.median(times[1:] or times):.1f} s of CPU")
        return

    sizes = [(BURN, 200), (LAYERS, 200), (LAYERS, 600), (LAYERS, 2000)]
    crates = [Crate(options.folder, library, cells) for library, cells in sizes]
    for crate in crates:
        crate.check(0)
    rounds = [[crate.check(edit + 1) for crate in crates] for edit in range(options.edits)]
    medians = [statistics.median(times) for times in zip(*rounds)]
    for crate, seconds in zip(crates, medians):
        each = 1000 * seconds / crate.cells
        ratio = f", {seconds / medians[0]:.2f} of Burn's" if crate.cells == crates[0].cells else ""
        print(f"{crate.library.name:6} {crate.cells:4} cells: {seconds:5.2f} s, {each:4.1f} ms a cell{ratio}")


if __name__ == "__main__":
    main()
