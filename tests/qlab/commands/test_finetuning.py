import numpy as np
import pytest

import qlab
from support.commands import qlab_command

X, Y = (each[:16] for each in qlab.examples.samples())
START = "finetune digits-float --data x.npy -o out.tflite --weight-bits 2 --weight-rounding nearest"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    np.savez("y.npz", x=X, y=Y)


@pytest.mark.large
@pytest.mark.filterwarnings("ignore::qlab.QualityWarning")
def test_it_saves_what_the_function_gives():
    own = "--steps 4 --learning-rate 0.5 --seed 3 --labels y.npz --skip conv2d_2"
    status, out, err = qlab_command(*f"{START} {own}".split())
    assert (status, out.splitlines()[0]) == (0, "Wrote out.tflite.")
    assert "The loss on the held-back samples is" in err
    options = {"weight_bits": 2, "weight_rounding": "nearest", "skip": ["conv2d_2"]}
    model = qlab.examples.load("digits-float")
    graph = qlab.finetune(model, X, labels=Y, steps=4, learning_rate=0.5, seed=3, **options)
    assert np.array_equal(qlab.run(qlab.load("out.tflite"), X), qlab.run(graph, X))


def test_an_interrupt_still_saves():
    def interrupt(dy, x):
        raise KeyboardInterrupt

    with qlab.register(qlab.Gradient("max_pool2d", interrupt)):
        status, _, err = qlab_command(*START.split())
    assert status == 130
    assert "Training was interrupted" in err
    assert qlab.load("out.tflite").nodes


def test_the_labels_are_not_overwritten():
    status, _, err = qlab_command(*f"{START} --labels y.npz -o y.npz".split())
    assert (status, "would replace" in err) == (2, True)


@pytest.mark.parametrize(
    ("output", "message"),
    [("nowhere/out.tflite", "no such folder"), ("out.txt", "Cannot tell the format")],
)
def test_an_output_that_cannot_be_written_is_refused_before_training(output, message):
    status, _, err = qlab_command(*START.split(), "--steps", "1", "-o", output)
    assert (status, len(err.splitlines())) == (2, 1)  # training would have given its loss
    assert message in err
