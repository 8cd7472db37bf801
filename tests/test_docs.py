"""The docs say what is so."""

import re
import runpy
from pathlib import Path

import pytest
from PIL import Image

import qlab

CHECKOUT = Path(__file__).parent.parent
PAGES = [CHECKOUT / "README.md", CHECKOUT / "CONTRIBUTING.md", *sorted(CHECKOUT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    ("tool", "page"),
    [
        ("write_op_table", "ops"),
        ("write_pass_table", "passes"),
        ("write_api_page", "api"),
        ("write_command_page", "command-line"),
    ],
)
def test_a_generated_page_is_current(tool, page):
    table = runpy.run_path(str(CHECKOUT / "tools" / f"{tool}.py"))["table"]
    assert (CHECKOUT / "docs" / f"{page}.md").read_text(encoding="utf-8") == table()


def test_the_picture_in_the_readme_is_what_its_code_draws():
    tool = runpy.run_path(str(CHECKOUT / "tools" / "draw_readme_picture.py"))
    with Image.open(tool["PICTURE"]) as stored:
        assert stored.info["Description"] == tool["words_of"](tool["draw"]())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_runs_and_the_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    with qlab.Registry().activate():
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    assert all((page.parent / link).exists() for link in re.findall(r"\]\(([^)#:]+)[)#]", text))


def test_every_install_line_works_without_an_index_and_in_any_shell():
    patterns = ("qlab/**/*.py", "qlab/**/*.in", "plugins/**/*.py", "plugins/*/*.md", "*/*.ipynb")
    files = [*PAGES, *(file for pattern in patterns for file in CHECKOUT.glob(pattern))]
    lines = [line for f in files for line in re.findall("pip install .*", f.read_text("utf-8"))]
    assert len(lines) > 10
    # Windows' command prompt keeps single quotes, and its PowerShell 5 knows no &&.
    assert [line for line in lines if re.search(r"qlab-toolkit|'\.|&&", line)] == []


def test_the_files_that_the_architecture_names_exist():
    page = (CHECKOUT / "docs" / "architecture.md").read_text("utf-8")
    named = re.findall(r"`((?:qlab|plugins|tests)/[\w/.]*)`", page)
    assert len(named) > 20
    assert [path for path in named if not (CHECKOUT / path).exists()] == []
