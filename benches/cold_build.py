"""Times a first `cargo build --release`, and one after an edit, of a program on Layers and of one on a peer.

Run it on an idle machine: `python benches/cold_build.py [candle] [burn]`. Downloads are not counted.
"""

import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def layers_program(folder: Path) -> Path:
    (folder / "src").mkdir(parents=True)
    core = (ROOT / "layers-core").as_posix()
    manifest = f'[package]\nname = "program"\nedition = "2024"\n[dependencies]\nlayers-core.path = "{core}"\n'
    (folder / "Cargo.toml").write_text(manifest)
    return Path(shutil.copy(ROOT / "tests/outside/first_program.rs", folder / "src/main.rs"))


def peer_program(folder: Path) -> Path:
    """The speed benchmark's peer of the folder's name, in the folders that it expects around it."""
    shutil.copytree(ROOT / "benches/speed", folder, ignore=shutil.ignore_patterns("target"))
    return folder / "peers" / folder.name / "src/main.rs"


def build(source: Path) -> tuple[float, float, int]:
    """Seconds on the clock, seconds of processor time, and the number of crates compiled."""
    package = source.parents[1]
    subprocess.run(["cargo", "fetch", "--quiet"], cwd=package, check=True)
    command = ["cargo", "build", "--release", "--target-dir", "target"]
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    log = subprocess.run(command, cwd=package, check=True, stderr=subprocess.PIPE, text=True).stderr
    wall, after = time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    used = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return wall, used, log.count("Compiling ")


def main() -> None:
    colds = []
    with tempfile.TemporaryDirectory() as work:
        for name in ["Layers", *(sys.argv[1:] or ["candle"])]:
            source = (layers_program if name == "Layers" else peer_program)(Path(work, name))
            cold, used, crates = build(source)
            source.write_text(source.read_text() + "\n// An edit.\n")
            again = build(source)[0]
            print(f"{name}: {crates} crates in {cold:.0f} s ({used:.0f} s of CPU), then {again:.1f} s", flush=True)
            colds.append(cold)
            if name != "Layers":
                print(f"Layers over {name}, cold: {colds[0] / cold:.2f}")


if __name__ == "__main__":
    main()
