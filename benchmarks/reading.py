"""Time `bayesdyad.read` on long CSV files of a million and of ten million rows.

python benchmarks/reading.py
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import bayesdyad as bd


def write(path: Path, rows: int) -> None:
    """Write rankings of 10 among 1,000 items, with each ranking's rows in no particular order."""
    rng, count = np.random.default_rng(0), rows // 10
    items = (rng.integers(1000, size=(count, 1)) + 37 * np.arange(10)) % 1000
    table = {
        "ranking": np.repeat(np.arange(count), 10),
        "item": pa.array([f"item {number}" for number in range(1000)]).take(items.ravel()),
        "rank": rng.random((count, 10)).argsort().ravel() + 1,
    }
    pa.csv.write_csv(pa.table(table), path)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, timings = Path(folder) / "rankings.csv", {}
        for rows in (10**6, 10**7):
            write(path, rows)
            runs = []
            for _ in range(3):
                start = time.perf_counter()
                data = bd.read(path)
                runs.append(time.perf_counter() - start)
            timings[rows] = sorted(runs)[1]
            print(f"{rows:>10,} rows, {len(data):>9,} rankings: {timings[rows]:.2f} s")
    print(f"Ratio: {timings[10**7] / timings[10**6]:.1f}")


if __name__ == "__main__":
    main()
