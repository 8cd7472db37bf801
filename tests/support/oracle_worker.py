"""Runs models in the real runtimes. It is a process of its own, because they abort on bad input."""

import os
import pickle
import sys

import numpy as np


def run_litert(model, calls, kernels, every_tensor):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = {
        "reference": OpResolverType.BUILTIN_REF,
        "optimized": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        "xnnpack": OpResolverType.AUTO,
    }[kernels]
    interpreter = Interpreter(
        model_content=model,
        num_threads=1,
        experimental_op_resolver_type=resolver,
        experimental_preserve_all_tensors=bool(every_tensor),
    )
    interpreter.allocate_tensors()
    inputs = [detail["index"] for detail in interpreter.get_input_details()]
    outputs = [detail["index"] for detail in interpreter.get_output_details()]
    for call in calls:
        for index, array in zip(inputs, call, strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        if every_tensor:
            yield {index: interpreter.get_tensor(index) for index in every_tensor}
        else:
            yield [interpreter.get_tensor(index) for index in outputs]


def run_micro(model, calls, every_tensor):
    from ai_edge_litert.schema_py_generated import Model
    from tflite_micro.python.tflite_micro import runtime

    config = runtime.InterpreterConfig.kPreserveAllTensors
    interpreter = runtime.Interpreter.from_bytes(
        model, arena_size=1 << 26, intrepreter_config=config
    )
    count = Model.GetRootAs(model).Subgraphs(0).OutputsLength()
    for call in calls:
        for position, array in enumerate(call):
            interpreter.set_input(array, position)
        interpreter.invoke()
        if every_tensor:
            yield {i: np.array(interpreter.GetTensor(i, 0)["tensor_data"]) for i in every_tensor}
        else:
            yield [np.array(interpreter.get_output(position)) for position in range(count)]


def run_onnx(model, calls, fused, precise=True, as_default=False):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = (
        levels.ORT_ENABLE_EXTENDED if fused else levels.ORT_DISABLE_ALL
    )
    options.intra_op_num_threads = 1
    # Without this, uint8 times int8 saturates in pairs on AVX2. It needs the extended level.
    options.add_session_config_entry("session.x64quantprecision", str(int(precise)))
    if as_default:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(model, options)
        names = [each.name for each in session.get_inputs()]
        return [session.run(None, dict(zip(names, call, strict=True))) for call in calls]
    except Exception as refusal:  # its errors share no base class
        if precise and "Failed to find kernel" in str(refusal):
            # The entry makes int8 weights uint8 even beside int8 data, which does not need it.
            return run_onnx(model, calls, fused, precise=False)
        raise RuntimeError(refusal) from None


def serve():
    # The runtimes print to standard output, which would garble the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):
        model, calls, kernels, every_tensor = pickle.load(sys.stdin.buffer)
        try:
            if kernels.startswith("onnx"):
                answer = run_onnx(
                    model, calls, kernels == "onnx", as_default=kernels == "onnx-default"
                )
            elif kernels == "micro":
                answer = list(run_micro(model, calls, every_tensor))
            else:
                answer = list(run_litert(model, calls, kernels, every_tensor))
        except (RuntimeError, ValueError) as refusal:
            answer = str(refusal)
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    serve()
