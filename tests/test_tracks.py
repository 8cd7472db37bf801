"""The tracks through the course. A reader who follows one is never sent to a lesson unprepared."""

import re
from itertools import pairwise

import pytest

from support.lessons import NOTEBOOKS, TRACKS, cells_of, linked, tracks_in

NUMBERS = range(1, len(NOTEBOOKS))  # 0 is the tour


def prose(number):
    return [cell["source"] for cell in cells_of(NOTEBOOKS[number]) if cell["cell_type"] != "code"]


def builds_on(number):
    """Give the lessons that a lesson's opening names, and all that those build on."""
    (line,) = re.findall(r"^\*\*Builds on\*\* .*", prose(number)[0], re.MULTILINE)
    return set(linked(line)).union(*map(builds_on, linked(line)))


def test_the_tour_has_the_readmes_tracks_and_they_take_in_every_lesson():
    assert tracks_in("\n\n".join(prose(0))) == TRACKS
    assert set().union(*TRACKS.values()) == set(NUMBERS)


@pytest.mark.parametrize("track", TRACKS)
def test_a_track_has_all_that_its_lessons_build_on(track):
    lessons = TRACKS[track]
    for place, number in enumerate(lessons):
        assert builds_on(number) <= set(lessons[:place]), f"lesson {number}"


@pytest.mark.parametrize("number", NUMBERS)
def test_a_lesson_links_to_any_other_that_it_names_but_does_not_build_on(number):
    without_links = re.sub(r"\[[^\]]*\]\(.*?\)", "", " ".join(prose(number)))
    named = re.findall(r"[Ll]essons?\s+(\d\d(?:(?:,|\s+and)\s+\d\d)*)", without_links)
    assert set(map(int, re.findall(r"\d\d", " ".join(named)))) <= builds_on(number)
    assert not re.search(r"in\s+the\s+last\s+lesson|last\s+lesson's", without_links)


@pytest.mark.parametrize("track", TRACKS)
def test_the_closing_links_lead_along_a_track(track):
    for number, following in pairwise(TRACKS[track]):
        lead = "Next: " if following == number + 1 else f"On the tracks? to [a-z, ]*{track}"
        (line,) = re.findall(f"^{lead}.*", prose(number)[-1], re.MULTILINE)
        assert linked(line) == [following]
    assert f"The track to {track} ends here." in prose(TRACKS[track][-1])[-1]


def test_the_closing_links_lead_through_the_whole_course():
    for number, following in pairwise(NUMBERS):
        assert linked(prose(number)[-1].partition("Next: ")[2])[0] == following
