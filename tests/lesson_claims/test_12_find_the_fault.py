import qlab
from qlab.exercises import broken_model


def test_the_cure(lesson):
    lesson.run("graph = broken_model(1)")
    lesson.run("comparison = ", ("qlab.plot.ranking(comparison)", ""))
    comparison = lesson["comparison"]
    lesson.says("One layer makes nearly all the noise, by clipping")
    worst = comparison.worst_first[0]
    assert (worst.name, worst.cause) == ("depthwise_conv2d_1", "clipping")

    lesson.says("the innocent `conv2d_2` looks worst of all")
    assert min(comparison.layers, key=lambda layer: layer.accumulated_sqnr).name == "conv2d_2"

    lesson.says("At which value is the accuracy back?", "has stopped rising. Has the SQNR?")
    view = lesson.run("view = ")
    back, further = view.set(high=2).score, view.set(high=4).score
    assert back.accuracy == further.accuracy == 0.975
    assert further.sqnr > back.sqnr + 10

    lesson.says("`conv2d_7`, and set its **min** to 0. Why does that do harm?")
    assert view.set(layer="conv2d_7", low=0).score.accuracy < 0.93


def test_dim_images_hide_the_fault(lesson):
    lesson.says("Dim images hardly reach the end of the faulty range")
    graph, images = broken_model(1), qlab.examples.samples()[0]
    (name,) = graph.node("depthwise_conv2d_1").outputs
    assert qlab.profile(graph, images / 10)[name].clipped_share < 0.01


def test_what_a_profile_sees_of_the_other_faults(lesson):
    images, labels = qlab.examples.samples()
    lesson.says("`conv2d_2` is about a hundred times too wide, so only 3 codes are in use")
    wide, healthy = broken_model(2), qlab.examples.load("digits-int8")
    (name,) = wide.node("conv2d_2").outputs
    assert round(wide.tensors[name].quant.scale / healthy.tensors[name].quant.scale, -1) == 100
    assert qlab.profile(wide, images)[name].codes_used == 3

    lesson.says("the weights of `conv2d_0` have 2 bits. The profile looks healthy")
    coarse = broken_model(3)
    assert set(coarse.tensors[coarse.node("conv2d_0").inputs[1]].data.flat) == {-1, 0, 1}
    profile = qlab.profile(coarse, images)
    seen = [profile[node.outputs[0]] for node in coarse.nodes if node.op != "softmax"]
    assert max(each.clipped_share for each in seen) < 0.01
    assert min(each.codes_used for each in seen) > 40

    lesson.says("That needs `twin=float_model`")
    assert (
        qlab.widgets.what_if(coarse, images, labels, layer="conv2d_0").set(bits=8).score.accuracy
        < 0.92
    )
