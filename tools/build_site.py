"""Build the lessons and the manual into a static site that reads offline, with Sphinx.

No notebook is run: the site shows their stored outputs. Any warning, as of a broken link, is an
error. Sphinx's settings are in tools/site/conf.py.

    python tools/build_site.py site
"""

import re
import shutil
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from sphinx.cmd.build import build_main

CHECKOUT = Path(__file__).parent.parent
EXAMPLE_PLUGIN = "plugins/example"
TRACK_ROW = re.compile(r"^\| ([a-z ]+) \| (.+) \| (\[\d\d\].+) \|$", re.MULTILINE)


def gather(source: Path) -> None:
    """Copy the pages to `source`, laid out as in the checkout, so that their links still hold."""
    for folder in ("docs", "notebooks"):
        shutil.copytree(CHECKOUT / folder, source / folder, ignore=shutil.ignore_patterns(".*"))
    for name in ("CONTRIBUTING.md", f"{EXAMPLE_PLUGIN}/README.md"):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, source / name)
    for page in source.glob("docs/*.md"):  # a site has no folders to link to
        text = page.read_text("utf-8")
        page.write_text(text.replace(f"{EXAMPLE_PLUGIN})", f"{EXAMPLE_PLUGIN}/README.md)"), "utf-8")

    readme = (CHECKOUT / "README.md").read_text("utf-8")
    tracks = track_pages(readme)
    for name, text in tracks.items():
        (source / f"{name}.md").write_text(text, "utf-8")
    (source / "index.md").write_text(front_page(readme, tracks), "utf-8")


def track_pages(readme: str) -> dict[str, str]:
    """Give a page for each of the README's tracks, by its name. It lists the lessons' titles."""
    pages = {}
    for track, goal, lessons in TRACK_ROW.findall(readme):
        # A link with no words takes the title of its page.
        links = [f"- []({path})" for path in re.findall(r"\((.*?)\)", lessons)]
        lines = [f"# {track.capitalize()}", "", f"Read these in order, to {goal}.", "", *links]
        pages[f"track-{track.replace(' ', '-')}"] = "\n".join(lines) + "\n"
    return pages


def front_page(readme: str, tracks: Iterable[str]) -> str:
    """Give the README, with the side bar's contents. The manual is in the README's order."""
    listed = re.findall(r"\]\((docs/[\w-]+)\.md\)", readme.partition("\n## Docs")[2])
    others = sorted(f"docs/{page.stem}" for page in CHECKOUT.glob("docs/*.md"))
    manual = [*dict.fromkeys(listed + others), f"{EXAMPLE_PLUGIN}/README", "CONTRIBUTING"]
    groups = {"Tracks": tracks, "Lessons": ["notebooks/*"], "Manual": manual}
    return readme + "".join(contents(caption, pages) for caption, pages in groups.items())


def contents(caption: str, pages: Iterable[str]) -> str:
    """Give one group of the side bar, as a directive of Sphinx."""
    options = [":hidden:", ":glob:", f":caption: {caption}"]
    return "\n".join(["", "```{toctree}", *options, "", *pages, "```", ""])


def build(folder: str) -> int:
    """Write the site to a folder, and give Sphinx's exit status."""
    with tempfile.TemporaryDirectory() as scratch:
        gather(source := Path(scratch) / "source")
        # MyST-NB puts its own files beside the output, so that is made here too.
        made = Path(scratch) / "html"
        options = ["--quiet", "--fail-on-warning", "--conf-dir", CHECKOUT / "tools" / "site"]
        arguments = [*options, "--doctree-dir", Path(scratch) / "doctrees", source, made]
        if status := build_main(list(map(str, arguments))):
            return status
        shutil.copytree(made, folder, dirs_exist_ok=True)
    print(f"Open {Path(folder, 'index.html').resolve().as_uri()}")
    return 0


if __name__ == "__main__":
    (folder,) = sys.argv[1:]
    sys.exit(build(folder))
