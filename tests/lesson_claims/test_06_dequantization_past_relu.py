import qlab
from support.student import ops, row


def test_the_pass_changes_its_mind_below_0(lesson):
    lesson.says("Drag **scale 1** down to 0, and then below. When does the pass change its mind?")
    view = lesson.run("scales=[0.02, 0.04, 0.06]")
    assert view.set(scale_1=0).scene.decision.applied
    assert not view.set(scale_1=-0.005).scene.decision.applied


def test_the_three_answers_to_a_zero_point(lesson):
    view = lesson.run("scales=[0.02, 0.04, 0.06]")
    lesson.says("With no zero point, the ReLU passes the `cast` too")
    assert row(view, "after") == "relu → cast → mul"
    for subtract, words, after in [
        ("keep", "only `mul` moves, and the ReLU stays in float", "cast → sub → relu → mul"),
        ("decline", "nothing moves", "cast → sub → mul → relu"),
        ("move", r"the ReLU becomes $\max(q, z)$", "maximum → cast → sub → mul"),
    ]:
        lesson.says(f'`"{subtract}"` | {words}')
        assert row(view.set(zero_point=20, subtract=subtract), "after") == after


def test_another_reader_keeps_the_old_chain(lesson):
    lesson.says("The ReLU gets a chain of its own, and the other reader keeps the original")
    lesson.run("shared = b.build")
    graph = lesson["trace"].graph
    assert sorted(ops(graph)) == ["add", "cast", "cast", "mul", "mul", "relu"]
    assert qlab.run(graph, lesson["np"].int8([-4, 0, 2, 6]))["twice"].tolist() == [-4, 0, 2, 6]


def test_both_rules_move_the_real_relu(lesson):
    lesson.says("and then your rule can have a go")
    lesson.solve("relu_first")
    assert len(lesson.run("expanded = ").applied) == 1

    lesson.says("The ReLU ends up as a `maximum` on uint8 codes")
    graph = qlab.transform(
        lesson["expanded"], "move-dequantization-after-relu", subtract="move"
    ).graph
    (maximum,) = [node for node in graph.nodes if node.op in ("maximum", "relu")]
    assert (maximum.op, graph.tensors[maximum.outputs[0]].type_name) == ("maximum", "uint8")
