"""com.microsoft's text generators, which run a decoder of their own once for each token."""

from collections.abc import Iterator
from typing import Any

from onnx import GraphProto, TensorProto, helper, numpy_helper

from ortstress.scenario.corpus.example import Example
from ortstress.scenario.corpus.own.notation import Dice, Domain, float32, int32, int64

_VOCABULARY, _HEADS, _HEAD_SIZE = 16, 2, 4


def examples() -> Iterator[Example]:
    rng, op = Dice(__name__), Domain("com.microsoft", 1)
    prompts, longest, shortest = int32(rng.ids(2, 3)), int32([8]), int32([1])
    settings: dict[str, Any] = {"decoder": _decoder(rng), "eos_token_id": _VOCABULARY - 1, "pad_token_id": 0}
    yield op("GreedySearch", prompts, longest, shortest, float32([1.1]), **settings)
    beams, returned = int32([2]), int32([1])
    yield op("BeamSearch", prompts, longest, shortest, beams, returned, float32([1]), float32([1.1]), **settings)
    yield op("Sampling", prompts, longest, shortest, float32([1.1]), top_p=0.9, **settings)


def _decoder(rng: Dice) -> GraphProto:
    """With GPT-2's signature and one layer. Its logits depend on the last token alone."""
    make, declare = helper.make_node, helper.make_tensor_value_info
    width = 2 * _HEADS * _HEAD_SIZE
    constants = {
        "embeddings": rng.floats(_VOCABULARY, width),
        "unembedding": rng.floats(width, _VOCABULARY),
        "heads": int64([0, 0, 2, _HEADS, _HEAD_SIZE]),
    }
    nodes = [
        make("Gather", ["embeddings", "input_ids"], ["hidden"]),
        make("MatMul", ["hidden", "unembedding"], ["logits"]),
        make("Reshape", ["hidden", "heads"], ["by_token"]),
        make("Transpose", ["by_token"], ["by_head"], perm=[2, 0, 3, 1, 4]),
        make("Concat", ["past_0", "by_head"], ["present_0"], axis=3),
    ]
    inputs = [
        declare("input_ids", TensorProto.INT32, ["batch", "length"]),
        declare("position_ids", TensorProto.INT32, ["batch", "length"]),
        declare("attention_mask", TensorProto.INT32, ["batch", "total"]),
        declare("past_0", TensorProto.FLOAT, [2, "batch", _HEADS, "past", _HEAD_SIZE]),
    ]
    outputs = [
        declare("logits", TensorProto.FLOAT, ["batch", "length", _VOCABULARY]),
        declare("present_0", TensorProto.FLOAT, [2, "batch", _HEADS, "total", _HEAD_SIZE]),
    ]
    weights = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    return helper.make_graph(nodes, "decoder", inputs, outputs, weights)
