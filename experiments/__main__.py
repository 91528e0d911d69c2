"""Regenerates the figures: python -m experiments [NAME ...] [--size smoke|quick|full] [--out DIR]."""

import argparse
import importlib
import shutil
import time
from pathlib import Path

import jaxfdr as jf
from experiments.common import SIZES, Gallery
from jaxfdr.numerics.runtime import keep_compiled_code

HERE = Path(__file__).parent
SOURCES = {
    path.stem: path
    for path in sorted([*HERE.glob("*.toml"), *HERE.glob("*.py")])
    if path.stem not in ("__main__", "common")
}


def run_study(path: Path, gallery: Gallery) -> None:
    folder = gallery.folder / "studies" / f"{path.stem}-{gallery.size}"
    replicates = gallery.pick(200, None, 1e8) if "replicates" in path.read_text() else None
    jf.run(path, folder, replicates=replicates)
    for figure in (folder / "figures").iterdir():
        shutil.copy(figure, gallery.folder / f"{path.stem}{figure.suffix}")
    shutil.copy(folder / "results.csv", gallery.folder / f"{path.stem}.csv")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(SOURCES))
    parser.add_argument("--size", choices=SIZES, default="quick")
    parser.add_argument("--out", type=Path, default=Path("out/experiments"))
    options = parser.parse_args()
    if unknown := set(options.names) - set(SOURCES):
        parser.error(f"unknown experiment {unknown.pop()}; use {', '.join(SOURCES)}")
    keep_compiled_code()
    gallery = Gallery(options.size, options.out)
    for name in options.names or SOURCES:
        started = time.perf_counter()
        if SOURCES[name].suffix == ".toml":
            run_study(SOURCES[name], gallery)
        else:
            importlib.import_module(f"experiments.{name}").run(gallery)
        print(f"{name}: {time.perf_counter() - started:.0f} s", flush=True)


main()
