"""com.microsoft's operators on 8-bit and 4-bit numbers."""

from collections.abc import Iterator

import numpy as np

from ortstress.scenario.corpus.example import Example
from ortstress.scenario.corpus.own.notation import Dice, Domain, float32, int32, int64

# A scale and a zero point, as most of these operators take them after each tensor.
_UNSIGNED = (float32(0.05), np.array(64, np.uint8))
_SIGNED = (float32(0.02), np.array(0, np.int8))


def examples() -> Iterator[Example]:
    rng, op = Dice(__name__), Domain("com.microsoft", 1)
    yield from _elementwise(rng, op)
    yield from _products(rng, op)
    yield from _layers(rng, op)


def _elementwise(rng: Dice, op: Domain) -> Iterator[Example]:
    left, right, image = rng.unsigned(4, 16), rng.unsigned(4, 16), rng.unsigned(2, 4, 6, 6)
    yield op("DequantizeLinear", left, *_UNSIGNED)
    yield op("QuantizeLinear", rng.floats(4, 16), *_UNSIGNED)
    yield op("NhwcMaxPool", image, kernel_shape=[2, 2])
    yield op("QLinearAdd", left, *_UNSIGNED, right, *_UNSIGNED, *_UNSIGNED)
    yield op("QLinearMul", left, *_UNSIGNED, right, *_UNSIGNED, *_UNSIGNED)
    yield op("QLinearConcat", float32(0.1), _UNSIGNED[1], left, *_UNSIGNED, right, *_UNSIGNED, axis=1)
    yield op("QLinearLeakyRelu", left, *_UNSIGNED, *_UNSIGNED, alpha=0.1)
    yield op("QLinearSigmoid", left, *_UNSIGNED, *_UNSIGNED)
    yield op("QLinearSoftmax", left, *_UNSIGNED, float32(1 / 256), np.array(0, np.uint8), opset=13)
    yield op("QLinearWhere", left > right, left, *_UNSIGNED, right, *_UNSIGNED, float32(0.1), _UNSIGNED[1])
    for channels_last in (0, 1):
        yield op("QLinearAveragePool", image, *_UNSIGNED, *_UNSIGNED, kernel_shape=[2, 2], channels_last=channels_last)
        yield op("QLinearGlobalAveragePool", image, *_UNSIGNED, *_UNSIGNED, channels_last=channels_last)


def _products(rng: Dice, op: Domain) -> Iterator[Example]:
    rows, quantized_rows, weights, bias = rng.floats(4, 64), rng.unsigned(4, 64), rng.signed(64, 16), rng.floats(16)
    yield op("DynamicQuantizeMatMul", rows, weights, *_SIGNED, bias)
    yield op("MatMulInteger16", quantized_rows.astype(np.int16), weights.astype(np.int16))
    yield op("MatMulIntegerToFloat", quantized_rows, weights, _UNSIGNED[0], _SIGNED[0], _UNSIGNED[1], _SIGNED[1], bias)
    yield op("QGemm", quantized_rows, *_UNSIGNED, weights, *_SIGNED, int32(rng.ids(16)), *_UNSIGNED)
    # 16 columns of two blocks, each of 32 four-bit numbers.
    packed, scales = rng.unsigned(16, 2, 16), rng.scales(32)
    yield op("MatMulBnb4", rows, packed.ravel(), scales, K=64, N=16, block_size=32, quant_type=1)
    yield op("MatMulNBits", rows, packed, scales, K=64, N=16, bits=4, block_size=32)
    zero_points = rng.unsigned(16)
    yield op(
        "MatMulNBits",
        rows,
        packed,
        scales,
        zero_points,
        None,
        bias,
        K=64,
        N=16,
        bits=4,
        block_size=32,
        accuracy_level=4,
    )
    # Each block is a float scale, then its numbers.
    blocks = np.concatenate([scales.view(np.uint8).reshape(32, 4), packed.reshape(32, 16)], axis=1)
    yield op("MatMulFpQ4", rows, blocks.ravel(), int64([64, 16]), blk_quant_type=0)
    yield op("GatherBlockQuantized", rng.unsigned(8, 16), rng.ids(5), rng.scales(8, 2), block_size=16)


def _layers(rng: Dice, op: Domain) -> Iterator[Example]:
    unsigned, signed, floats = rng.unsigned, rng.signed, rng.floats
    convolved = [unsigned(2, 6, 6, 4), *_UNSIGNED, signed(8, 4, 3, 3), *_SIGNED, *_UNSIGNED, int32(rng.ids(8))]
    yield op("QLinearConv", *convolved, channels_last=1)
    per_direction = [float32([0.02]), np.zeros(1, np.int8)]
    recurrent = [signed(1, 5, 16), signed(1, 4, 16), floats(1, 32), None, None, None, None]
    yield op("DynamicQuantizeLSTM", floats(3, 2, 5), *recurrent, *per_direction * 2, outputs=3, hidden_size=4)
    scaling = [_UNSIGNED[0], _SIGNED[0], None, _UNSIGNED[1], _SIGNED[1]]
    yield op("QAttention", unsigned(2, 4, 16), signed(16, 48), floats(48), *scaling, num_heads=2)
    tables = [unsigned(8, 16), unsigned(8, 16), unsigned(8, 16), unsigned(16), unsigned(16)]
    ids = [int32(rng.ids(2, 4)), int32(rng.ids(2, 4))]
    yield op("QEmbedLayerNormalization", *ids, *tables, None, *[_UNSIGNED[0]] * 5, *[_UNSIGNED[1]] * 5, outputs=2)
    # Four experts, with 32 features outside and 32 inside.
    experts = [unsigned(4, 64, 32), rng.scales(4, 64), None, unsigned(4, 32, 32), rng.scales(4, 32)]
    gated = {"activation_type": "swiglu", "swiglu_fusion": 1}
    yield op("QMoE", floats(6, 32), floats(6, 4), *experts, outputs=1, k=2, expert_weight_bits=8, **gated)
