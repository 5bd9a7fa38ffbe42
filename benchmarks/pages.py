"""What the benchmark scripts share: their result files, and the tables that they write into the docs."""

import json
import re
from pathlib import Path

import jax

ROOT = Path(__file__).resolve().parents[1]


def read_results(name):
    path = ROOT / "benchmarks" / "results" / f"{name}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def record_result(name, key, result):
    """Replaces the result that has the same values for the fields in `key`."""
    others = [row for row in read_results(name) if any(row[field] != result[field] for field in key)]
    lines = [f"{json.dumps(row)}\n" for row in (*others, result)]
    (ROOT / "benchmarks" / "results" / f"{name}.jsonl").write_text("".join(lines))
    print(json.dumps(result), flush=True)


def write_table(page, name, header, rows):
    """Replaces what stands between <!-- name --> and <!-- end --> on a page of the docs."""
    table = "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in (header, ["---"] * len(header), *rows))
    path = ROOT / "docs" / page
    pattern = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    path.write_text(pattern.sub(lambda found: f"{found[1]}{table}\n{found[2]}", path.read_text("utf-8")), "utf-8")


def use_compilation_cache():
    """So that the seeds of one experiment compile once."""
    jax.config.update("jax_compilation_cache_dir", str(ROOT / "runs" / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
