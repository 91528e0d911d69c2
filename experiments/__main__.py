"""Regenerates the figures. Each experiment first says how long it is likely to take on this device."""

import argparse
import importlib
import shutil
import time
from pathlib import Path

import jaxfdr as jf
from experiments.cases import Run, duration
from experiments.common import SIZES, Gallery
from jaxfdr.numerics.runtime import describe_device, keep_compiled_code

HERE = Path(__file__).parent
SOURCES = {
    path.stem: path
    for path in sorted([*HERE.glob("*.toml"), *HERE.glob("*.py")])
    if path.stem not in ("__main__", "cases", "common")
}


def announce(name: str, seconds: float) -> None:
    print(f"{name}: likely to take about {duration(seconds)} on {describe_device()}", flush=True)


def run_study(name: str, gallery: Gallery, dry_run: bool) -> None:
    path, folder = SOURCES[name], gallery.folder / "studies" / f"{name}-{gallery.size}"
    replicates = gallery.pick(200, None, 1e8) if "replicates" in path.read_text() else None
    announce(name, jf.dry_run(path, folder, replicates=replicates).seconds)
    if dry_run:
        return
    jf.run(path, folder, replicates=replicates)
    for figure in (folder / "figures").iterdir():
        shutil.copy(figure, gallery.folder / f"{name}{figure.suffix}")
    shutil.copy(folder / "results.csv", gallery.folder / f"{name}.csv")


def run_script(name: str, gallery: Gallery, dry_run: bool) -> None:
    """A script has `cases`, which lists each kind of case, and `draw`, which gets the results of each."""
    script = importlib.import_module(f"experiments.{name}")
    run = Run(name, script.cases(gallery), gallery.folder / "unfinished" / f"{name}-{gallery.size}")
    announce(name, run.forecast(save=not dry_run))
    if dry_run:
        return
    script.draw(gallery, *run.finish())
    run.discard()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="scripts/experiments", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(SOURCES)}; by default, all")
    parser.add_argument("--size", choices=SIZES, default="quick", help="by default, quick")
    parser.add_argument("--out", type=Path, default=Path("out/experiments"), help="by default, %(default)s")
    parser.add_argument("--dry-run", action="store_true", help="give the forecasts, and write nothing")
    options = parser.parse_args(arguments)
    if unknown := set(options.names) - set(SOURCES):
        parser.error(f"unknown experiment {unknown.pop()}; use {', '.join(SOURCES)}")
    keep_compiled_code()
    gallery = Gallery(options.size, options.out)
    for name in options.names or SOURCES:
        started = time.perf_counter()
        (run_study if SOURCES[name].suffix == ".toml" else run_script)(name, gallery, options.dry_run)
        if not options.dry_run:
            print(f"{name}: done in {duration(time.perf_counter() - started)}", flush=True)


if __name__ == "__main__":
    main()
