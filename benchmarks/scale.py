"""Time, peak memory and disk of `labelwise run` and `predict` on large pools, beside `plan`."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import zarr

NAMES = [f"c{number}" for number in range(1, 11)]
PART_ROWS = 250_000
STUDIES = {
    "polynomial": ["--target", "y", "--family", "polynomial", "--degree", 3],
    "auto": ["--target", "y"],
    "best": ["--maximize", "y", "--batch", 24],
}
CASES = ["zarr:polynomial", "csv:polynomial", "parquet:auto", "parquet:best"]
ORACLE = """\
from math import sin
def label(c1, c2, c3, c4, c5):
    return sin(c1) + c2 * c3 + 0.5 * abs(c4) + 0.1 * sin(1000 * c5)
"""


def write_pool(path, rows):
    rng = np.random.default_rng(0)
    parts = (rng.normal(size=(PART_ROWS, len(NAMES))).round(6) for _ in range(rows // PART_ROWS))
    if path.suffix == ".zarr":
        array = zarr.create_array(path, shape=(rows, 10), chunks=(PART_ROWS // 5, 10), dtype="f8")
        for number, part in enumerate(parts):
            array[number * PART_ROWS : (number + 1) * PART_ROWS] = part
        return
    kind = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
    with kind(path, pa.schema([(name, pa.float64()) for name in NAMES])) as writer:
        for part in parts:
            writer.write_table(pa.table(list(part.T), names=NAMES))


def measure(folder, *arguments):
    """Seconds, the process's peak resident bytes, and what it printed."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "labelwise", *map(str, arguments)]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - started, usage.ru_maxrss * unit, printed


def make_pool(folder, kind, rows):
    """In another process: a child's peak memory starts from its parent's."""
    pool = folder / f"pool-{rows}.{kind}"
    if not pool.exists():
        partial = folder / f"partial.{kind}"
        shutil.rmtree(partial, ignore_errors=True)
        program = "import sys, scale; scale.write_pool(scale.Path(sys.argv[1]), int(sys.argv[2]))"
        subprocess.run(
            [sys.executable, "-c", program, partial, str(rows)],
            cwd=Path(__file__).parent,
            check=True,
        )
        partial.rename(pool)
    return pool


def run_case(folder, kind, study, rows, budget):
    options = ["--pool", make_pool(folder, kind, rows), "--oracle", "oracle.py:label"]
    options += [*STUDIES[study], "--budget", budget or (96 if study == "best" else 512)]
    planned = json.loads(measure(folder, "plan", "--json", *options)[2])["resources"]
    shutil.rmtree(folder / "study", ignore_errors=True)
    seconds, memory, _ = measure(folder, "run", "study", *options)
    disk = sum(path.stat().st_size for path in (folder / "study").rglob("*") if path.is_file())
    predicting, predict_memory, _ = measure(
        folder, "predict", "study", options[1], "--out", "out.parquet"
    )
    (folder / "out.parquet").unlink()
    ratios = (
        planned["seconds"] / seconds,
        planned["memory_bytes"] / memory,
        planned["disk_bytes"] / disk,
    )
    print(
        f"| {kind} | {study} | {rows:,} | {seconds:.0f} s | {memory / 1e6:,.0f} MB "
        f"| {predicting:.0f} s | {predict_memory / 1e6:,.0f} MB | {disk / 1e6:,.0f} MB "
        f"| {', '.join(f'{ratio:.2f}' for ratio in ratios)} |",
        flush=True,
    )
    return seconds + predicting, max(memory, predict_memory)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="scratch space: about 25 GB; pools are reused")
    parser.add_argument("--millions", type=float, nargs="+", default=[5, 50])
    parser.add_argument("--budget", type=int, help="by default 512, or 96 for the best rows")
    parser.add_argument("--cases", nargs="+", default=CASES)
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "oracle.py").write_text(ORACLE)
    print("| source | study | rows | run | peak | predict | peak | disk | plan ÷ run |")
    print("|---" * 9 + "|")
    growth = []
    for case in arguments.cases:
        sizes = [int(millions * 1e6) for millions in arguments.millions]
        results = [run_case(folder, *case.split(":"), rows, arguments.budget) for rows in sizes]
        time_ratio, memory_ratio = np.divide(results[-1], results[0])
        growth.append(
            f"{case}: {sizes[-1] / sizes[0]:g} times the rows took {time_ratio:.1f} times the "
            f"time and {memory_ratio:.2f} times the memory."
        )
    print("", *growth, sep="\n")


if __name__ == "__main__":
    main()
