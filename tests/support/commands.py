"""Calling the command line in this process."""

import contextlib
import io
from typing import NamedTuple

import pytest

from qlab import cli


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def qlab_command(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as leaving,
    ):
        cli.main([str(argument) for argument in arguments])
    return Outcome(leaving.value.code, out.getvalue(), err.getvalue())
