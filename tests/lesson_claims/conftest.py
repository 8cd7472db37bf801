"""What the lessons claim, and what happens at each "try this", held against the product.

nbval pins what the cells print. These tests pin the words around them: each quotes the sentence
that it checks, and fails if the sentence leaves the lesson.
"""

import re

import pytest

import qlab
from support.student import Lesson


@pytest.fixture
def lesson(request):
    """The lesson whose number is in the test file's name."""
    with qlab.Registry().activate():  # what a lesson registers must not last
        yield Lesson(int(re.search(r"\d\d", request.path.name)[0]))
