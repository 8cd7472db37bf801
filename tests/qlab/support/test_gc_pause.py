import gc

import pytest

import qlab


def test_a_failed_load_leaves_the_collector_running(tmp_path):
    with pytest.raises(qlab.Error):
        qlab.load(tmp_path / "missing.tflite")
    assert gc.isenabled()


def test_a_collector_that_the_user_stopped_stays_stopped():
    gc.disable()
    try:
        qlab.transform(qlab.examples.load("digits-int8"), "remove-trivial-activation")
        assert not gc.isenabled()
    finally:
        gc.enable()
