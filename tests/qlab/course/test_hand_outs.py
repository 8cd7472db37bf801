"""Handing the lessons out."""

from support.commands import qlab_command
from support.lessons import LESSONS, cells_of


def test_a_hand_out_has_no_solutions(tmp_path):
    assert qlab_command("lab", tmp_path, "--without-solutions", "--copy-only").status == 0
    for path in LESSONS:
        kept = [cell for cell in cells_of(path) if "<details>" not in cell["source"]]
        assert cells_of(tmp_path / path.name) == kept != cells_of(path)


def test_a_hand_out_may_have_no_outputs(tmp_path):
    assert qlab_command("lab", tmp_path, "--without-outputs", "--copy-only").status == 0
    cells = cells_of(tmp_path / LESSONS[0].name)
    assert len(cells) == len(cells_of(LESSONS[0]))
    assert not any(cell.get("outputs") for cell in cells)
