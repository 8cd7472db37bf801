from support.student import press, row


def test_the_flat_parts_go_as_the_range_narrows(lesson):
    view = lesson.run("low=-10.0, high=10.0")
    lesson.says("Drag **max** down towards 6. What happens to the upper flat part?")
    assert "159 to 255 through" in view.set(high=6).scene.verdict  # 10 * 255 / 16 is 159.4

    lesson.says("Find a range for which ReLU6 changes no code at all")
    assert "0 to 255 through" in view.set(low=0).scene.verdict


def test_a_range_above_6(lesson):
    lesson.says("from 7 to 9, then press *above 6*", "the code 0. Every output then means 7")
    view = press(lesson.run("low=-10.0, high=10.0"), "above 6")
    assert view.settings == {"low": 7, "high": 9, "activation": "relu6"}
    for bound in ("0", "6"):
        assert row(view, f"{bound} becomes").startswith("code 0, which lies at 7")


def test_the_conventions_part_by_one_code(lesson):
    lesson.says("between the codes 127 and 128", "One code apart, on half of all inputs")
    view = lesson.run("low=-6.8")
    shown = view.scene.text()
    assert "127 to 255 through" in view.scene.verdict
    assert "128 to 255 through" in row(view, "with a zero point")
    assert "on 128 input codes" in view.scene.verdict
    assert press(view, "the conventions part").scene.text() == shown

    lesson.says("drag **min** past **max**", "qlab stops")
    assert "min must not be above max" in view.set(low=7).scene.verdict
