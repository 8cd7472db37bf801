"""A model like those that listen to speech: with a state, and a branch per sample rate."""

from support.draws import Draw
from support.onnx_files import from_text

STREAMING = """(float[batch, 6] x, float[1, batch, 4] state, int64 rate)
    => (float[batch, 2] y, float[1, batch, 4] next)
    <int64 fast = {16000}, int64[1] first = {0}>
{
    sums = Gemm(x, w_in)
    heard = Relu(sums)
    is_fast = Equal(rate, fast)
    z, next = If(is_fast) <
        then_branch = g1 () => (float[batch, 4] z1, float[1, batch, 4] h1) {
            step = Unsqueeze(heard, first)
            all, h1 = GRU<hidden_size = 4>(step, w, r, "", "", state)
            z1 = Squeeze(h1, first)
        },
        else_branch = g2 () => (float[batch, 4] z2, float[1, batch, 4] h2) <float zero = {0}> {
            loudest = ReduceMax<keepdims = 0>(x)
            is_loud = Greater(loudest, zero)
            z2 = If(is_loud) <
                then_branch = g3 () => (float[batch, 4] a) { a = Tanh(heard) },
                else_branch = g4 () => (float[batch, 4] b) { b = Neg(heard) }
            >
            h2 = Identity(state)
        }
    >
    y = Gemm(z, w_out)
}"""
_SHAPES = {"w_in": (6, 4), "w": (1, 12, 4), "r": (1, 12, 4), "w_out": (4, 2)}


def streaming_model(text=STREAMING):
    draw = Draw(0)
    return from_text(
        text, {n: draw.values("float32", shape, -1, 1) for n, shape in _SHAPES.items()}
    )
