import html
import json
import os
import re
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from reports.picture_helpers import DIE, HOSTILE, logged_run, return_rows

from fractile.cli.main import main

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(BROWSER is None, reason="needs chromium on PATH")

FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
FLAGS += " --disable-component-update --disable-sync --dump-dom"
LONG = "W" * 200

# Opens the report at each width, and writes what it finds into its own page.
INSPECTOR = """<!DOCTYPE html><link rel="icon" href="data:,"><pre id="found"></pre>
<iframe src="unguarded.html" width="340" height="600"></iframe>
<iframe src="unguarded.html" width="1280" height="600"></iframe>
<iframe src="report.html" width="800" height="600"></iframe>
<script>onload = () => found.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument;
  page.querySelectorAll("details").forEach(details => details.open = true);
  return {
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    requests: frame.contentWindow.performance.getEntriesByType("resource").map(entry => entry.name),
    images: [...page.images].map(image => image.naturalWidth),
    chartWidths: [...page.querySelectorAll("img:not(.scene)")].map(image => image.clientWidth),
    active: page.querySelectorAll("script, [onerror], [src]:not([src^='data:']), a:not([href^='#'])").length,
    deadLinks: [...page.links].filter(link => !page.querySelector(link.hash)).length,
    cells: [...page.querySelectorAll("h2, th, td, dd")].map(cell => cell.textContent),
  };
}));</script>"""


@pytest.fixture(scope="module")
def views(die_run, tmp_path_factory):
    root = tmp_path_factory.mktemp("browser")
    shutil.copytree(die_run, root / "runs" / LONG)
    rows = [row | {f"loss/{HOSTILE}": 1.0} for row in return_rows([1, 5, 3])]
    logged_run(root / "runs" / HOSTILE, rows, env=f"Env{HOSTILE}", env_kwargs={"name": HOSTILE})
    logged_run(root / "runs/other", env=f"Env{HOSTILE}", env_kwargs={"name": LONG})
    cells = [f"Base{HOSTILE}", f"Env{HOSTILE}", "4"]
    (root / "scores.csv").write_text("agent\tenv\tmean\n" + "\t".join(cells))
    words = ["report", root / "runs", "--env", DIE, "--baseline", root / "scores.csv", "--out", root / "report.html"]
    assert main(list(map(str, words))) == 0
    # The page must be harmless without its security policy too, which would hide a fault from these tests.
    unguarded, removed = re.subn("<meta http-equiv=.*?>", "", (root / "report.html").read_text("utf-8"))
    assert removed == 1
    (root / "unguarded.html").write_text(unguarded, "utf-8")
    (root / "inspector.html").write_text(INSPECTOR)

    flags = [*FLAGS.split(), f"--user-data-dir={root / 'profile'}"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            address = f"http://127.0.0.1:{server.server_port}/inspector.html"
            dom = subprocess.run([BROWSER, *flags, address], capture_output=True, check=True, timeout=180).stdout
        finally:
            server.shutdown()
    views = json.loads(html.unescape(re.search('<pre id="found">(.*?)</pre>', dom.decode(), re.DOTALL)[1]))
    assert len(views) == 3
    return views


def test_it_asks_for_nothing_and_every_picture_loads(views):
    for view in views:
        assert (view["requests"], view["deadLinks"]) == ([], 0)
        assert len(view["images"]) >= 9 and all(view["images"])


def test_nothing_sticks_out_sideways_and_charts_stay_large_enough_to_read(views):
    for view in views:
        assert view["overflow"] == 0
        assert min(view["chartWidths"]) >= 240


def test_names_stay_text(views):
    for view in views:
        assert view["active"] == 0
        assert {HOSTILE, LONG, f"Env{HOSTILE}", f"ABase{HOSTILE}"} <= set(view["cells"])
