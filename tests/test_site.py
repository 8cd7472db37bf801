"""The book: it builds with no warning, and reads from a folder with no network and no kernel."""

import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urldefrag, urljoin

import pytest

from support.jupyterlab import browser_page
from support.lessons import TRACKS

pytestmark = pytest.mark.large

CHECKOUT = Path(__file__).parent.parent
LESSONS = sorted(CHECKOUT.glob("notebooks/*.ipynb"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    pytest.importorskip("myst_nb", reason="the extra `site` is not installed")
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, CHECKOUT / "tools" / "build_site.py", folder]
    built = subprocess.run(command, capture_output=True, text=True, check=False)
    assert built.returncode == 0, built.stderr
    return folder


@pytest.fixture
def page(site):
    """Give a page that is offline. Afterwards, check that it kept to the folder with no error."""
    requests, errors = [], []
    with browser_page() as page:
        page.context.set_offline(True)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", errors.append)
        yield page
    assert requests
    assert [url for url in requests if not url.startswith((f"{site.as_uri()}/", "data:"))] == []
    assert errors == []


def test_each_lesson_shows_its_pictures_and_formulas_and_folds_its_solutions(site, page):
    assert len(LESSONS) >= 15
    for lesson in LESSONS:
        cells = json.loads(lesson.read_text("utf-8"))["cells"]
        outputs = [output for cell in cells for output in cell.get("outputs", ())]
        pictures = sum("image/png" in output.get("data", ()) for output in outputs)
        solutions = sum("solution" in cell["metadata"].get("tags", ()) for cell in cells)

        page.goto((site / "notebooks" / f"{lesson.stem}.html").as_uri())
        images = page.locator(".cell_output img")
        assert images.evaluate_all("all => all.filter(i => i.naturalWidth).length") == pictures
        assert page.locator("article details:not([open])").count() >= solutions
        assert page.locator("article details :is(p, pre):visible").count() == 0
        assert "model not found" not in page.locator("article").inner_text()
        prose = " ".join(page.locator("article section > p").all_inner_texts())
        assert not re.search(r"\$|\\text", prose), lesson.name


@pytest.mark.parametrize(
    ("words", "found_in"), [("zero point", "glossary"), ("fold-batch-norm", "passes")]
)
def test_search_leads_to_the_row_of_a_term_or_a_pass(site, page, words, found_in):
    page.goto((site / "index.html").as_uri())
    page.get_by_placeholder("Search").fill(words)
    page.keyboard.press("Enter")
    page.get_by_text("Search finished").wait_for()
    links = page.locator(f'ul.search a[href*="{found_in}.html#row"]')
    assert links.count()
    links.first.click()
    assert page.locator("tr:target td").first.inner_text() == words


def test_the_side_bar_leads_to_each_track_and_its_lessons(site, page):
    for track, numbers in TRACKS.items():
        page.goto((site / "index.html").as_uri())
        page.locator(".sidebar-tree").get_by_text(track.capitalize(), exact=True).first.click()
        page.wait_for_url("**/track-*")
        titles = page.locator("article li a").all_inner_texts()
        assert [int(title.partition(" · ")[0]) for title in titles] == numbers


def test_every_page_is_in_the_side_bar_and_every_link_leads_somewhere(site, page):
    page.goto((site / "index.html").as_uri())
    listed = page.locator(".sidebar-tree a").evaluate_all("all => all.map(a => a.href)")
    sources = [*LESSONS, *CHECKOUT.glob("docs/*.md"), CHECKOUT / "CONTRIBUTING.md"]
    pages = [site / source.relative_to(CHECKOUT).with_suffix(".html") for source in sources]
    assert {each.as_uri() for each in pages} <= set(listed)

    places, links = set(), set()
    for file in site.rglob("*.html"):
        html, address = file.read_text("utf-8"), file.as_uri()
        places |= {(address, name) for name in ("", *re.findall(r' id="(.*?)"', html))}
        targets = (urljoin(address, each) for each in re.findall(r'<a [^>]*href="(.*?)"', html))
        links |= {tuple(urldefrag(each)) for each in targets if each.startswith("file:")}
    assert links - places == set()
