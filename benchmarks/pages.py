"""What the benchmark scripts share: their result files, and the tables that they write into the docs."""

import fcntl
import hashlib
import json
import statistics
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def read_results(name):
    path = ROOT / "benchmarks" / "results" / f"{name}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def write_results(name, rows):
    path = ROOT / "benchmarks" / "results" / f"{name}.jsonl"
    path.with_suffix(".new").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    path.with_suffix(".new").replace(path)


def record_result(name, key, result):
    """Replaces the result that has the same values for the fields in `key`."""
    with Path(__file__).open() as lock:  # Another process may be recording too.
        fcntl.flock(lock, fcntl.LOCK_EX)
        others = [row for row in read_results(name) if any(row[field] != result[field] for field in key)]
        write_results(name, [*others, result])
    print(json.dumps(result), flush=True)


def measure_missing(name, key, cells, measured):
    """Skips the cells that have a result or that another process is measuring, so a script can run once per core."""
    claims = ROOT / "runs" / "claims"
    claims.mkdir(parents=True, exist_ok=True)
    for cell in cells:
        with (claims / hashlib.sha256(repr((name, cell)).encode()).hexdigest()).open("w") as claim:
            try:
                fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            if cell not in {tuple(row[field] for field in key) for row in read_results(name)}:
                record_result(name, key, dict(zip(key, cell)) | measured(*cell))


def write_table(page, name, header, rows):
    """Replaces what stands between <!-- name --> and <!-- end --> on a page of docs/measurements."""
    table = "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in (header, ["---"] * len(header), *rows))
    path = ROOT / "docs" / "measurements" / page
    before, marker, rest = path.read_text("utf-8").partition(f"<!-- {name} -->\n")
    path.write_text(f"{before}{marker}{table}\n{rest[rest.index('<!-- end -->') :]}", "utf-8")


def late_training_return(rows):
    """The mean return of the training episodes that ended in the last tenth of a run."""
    late = [row for row in rows if row["step"] > 0.901 * rows[-1]["step"] and "train/return" in row]
    return statistics.fmean([row["train/return"] for row in late], [row["train/episodes"] for row in late])
