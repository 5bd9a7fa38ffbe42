"""Gathers the site's pages in build/pages, for Zensical to build.

They keep the repository's layout, so a link works in both. A source file that the manual links to gets a page too.
"""

import re
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGES = ROOT / "build" / "pages"
LINK = re.compile(r"(?<=\]\()[^)#:\s]+(?=[)#])")
# In the repository an entry of the API is a link to its source. A comment after it holds options of mkdocstrings.
API_ENTRY = re.compile(r"^- \[`(fractile[.\w]+)`\]\(\S+\)(?: <!-- (.*) -->)?$", re.MULTILINE)
LANGUAGES = {".py": "python", ".toml": "toml", ".cff": "yaml"}


def write(path, text):
    target = PAGES / path.relative_to(ROOT)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(text, "utf-8")


def site_link(page, link):
    """A missing file raises here. Zensical checks the links between pages, and their anchors."""
    path = (page.parent / link).resolve(strict=True)
    if path.suffix == ".md" or path.is_relative_to(ROOT / "docs" / "images"):
        return link
    code = f"````{LANGUAGES.get(path.suffix, 'text')}\n{path.read_text('utf-8')}````\n"
    title = path.relative_to(ROOT).as_posix()
    write(path.with_name(f"{path.name}.md"), f"---\nsearch: {{exclude: true}}\n---\n\n# `{title}`\n\n{code}")
    return f"{link}.md"


def copy(page):
    text = API_ENTRY.sub(r"::: \1\n    options: {\2}", page.read_text("utf-8"))
    text = LINK.sub(lambda link: site_link(page, link[0]), text)
    # Python-Markdown would take a comment that follows a table for one more row.
    write(page, re.sub(r"^<!-- .* -->$", "", text, flags=re.MULTILINE))


if __name__ == "__main__":
    shutil.rmtree(PAGES, ignore_errors=True)
    shutil.copytree(ROOT / "docs" / "images", PAGES / "docs" / "images")
    shutil.copy(ROOT / "docs" / "site.css", PAGES)
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "benchmarks" / "README.md"):
        copy(page)
