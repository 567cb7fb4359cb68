"""ONNX operators that have no node test of their own, and ORT's general-purpose and blocked-layout ones."""

from collections.abc import Iterator

from onnx import TensorProto

from ortstress.scenario.corpus.example import Example
from ortstress.scenario.corpus.own.notation import Dice, Domain, float32, int32, int64, strings


def examples() -> Iterator[Example]:
    rng = Dice(__name__)
    yield from _standard(rng)
    yield from _retired(rng)
    yield from _contributed(rng)
    yield from _recurrent(rng)
    yield from _blocked(rng)


def _standard(rng: Dice) -> Iterator[Example]:
    op, floats = Domain("", 18), rng.floats
    sequence = [floats(2, 3), floats(2, 3), floats(2, 3)]
    yield op("ConcatFromSequence", sequence, axis=0)
    yield op("MaxRoiPool", floats(1, 2, 8, 8), float32([[0, 0, 0, 5, 5], [0, 2, 2, 7, 7]]), pooled_shape=[2, 2])
    yield op("MemcpyFromHost", floats(2, 3))
    yield op("MemcpyToHost", floats(2, 3))
    yield op("Multinomial", floats(2, 5), sample_size=4)
    yield op("Optional", floats(2, 3))
    yield op("RandomNormal", shape=[2, 3])
    yield op("RandomNormalLike", floats(2, 3))
    yield op("RandomUniform", shape=[2, 3])
    yield op("RandomUniformLike", floats(2, 3))
    yield op("SequenceAt", sequence, int64(1))
    yield op("SequenceConstruct", floats(2, 3), floats(2, 3))
    yield op("SequenceEmpty")
    yield op("SequenceErase", sequence, int64(1))
    yield op("SequenceLength", sequence)
    yield op("SimplifiedLayerNormalization", floats(2, 4, 16), floats(16))


def _retired(rng: Dice) -> Iterator[Example]:
    op, floats = Domain("", 9), rng.floats
    yield op("Affine", floats(2, 8), alpha=2.0, beta=1.0)
    yield op("Crop", floats(2, 3, 6, 6), border=[1, 1, 1, 1])
    yield op("DynamicSlice", floats(4, 6), int64([1]), int64([4]), int64([1]))
    yield op("ImageScaler", floats(2, 3, 4, 4), scale=2.0, bias=[0.1, 0.2, 0.3])
    yield op("ParametricSoftplus", floats(2, 8), alpha=2.0, beta=0.5)
    yield op("Scale", floats(2, 8), scale=2.0)
    yield op("ScaledTanh", floats(2, 8), alpha=2.0, beta=0.5)


def _contributed(rng: Dice) -> Iterator[Example]:
    op, floats = Domain("com.microsoft", 1), rng.floats
    text = strings(["one small step", "for a thread"])
    yield op("BiasGelu", floats(2, 4, 16), floats(16))
    yield op("CDist", floats(4, 8), floats(6, 8), metric="euclidean")
    yield op("ConvTransposeWithDynamicPads", floats(2, 3, 4, 4), floats(3, 2, 3, 3), int64([1, 1, 1, 1]))
    boxes = float32([[0, 0, 0.5, 0.5], [0.25, 0.25, 1, 1]])
    yield op("CropAndResize", floats(1, 3, 8, 8), boxes, int32([0, 0]), int32([3, 3]))
    yield op("DynamicTimeWarping", floats(1, 6, 8))
    yield op("ExpandDims", floats(2, 3), int32(1))
    yield op("FastGelu", floats(2, 4, 16), floats(16))
    yield op("FusedConv", floats(2, 3, 8, 8), floats(4, 3, 3, 3), floats(4), activation="Relu")
    yield op("FusedGemm", floats(4, 8), floats(8, 6), floats(6), activation="Relu")
    yield op("FusedMatMul", floats(2, 4, 8), floats(6, 8), transB=1, alpha=0.5)
    yield op("GatherND", floats(4, 6), int64([[0], [3], [1]]))
    yield op("Gelu", floats(2, 16))
    yield op("GridSample", floats(2, 3, 6, 6), floats(2, 4, 4, 2))
    yield op("Inverse", floats(2, 3, 3) + float32([[4, 0, 0], [0, 4, 0], [0, 0, 4]]))
    yield op("MaxpoolWithMask", floats(2, 3, 6, 6), int32(rng.ids(2, 3, 6, 6)), kernel_shape=[2, 2])
    yield op("MurmurHash3", text)
    yield op("MurmurHash3", int32(rng.ids(8)), positive=0)
    yield op("Pad", floats(2, 4), int64([0, 1, 0, 1]), float32([0.5]))
    yield op("QuickGelu", floats(2, 16))
    yield op("Range", float32(1), float32(9), float32(0.5))
    yield op("SampleOp", floats(2, 8))
    yield op("Tokenizer", text, mark=1, mincharnum=1, pad_value="#", separators=[" "])
    yield op("Tokenizer", text, mark=0, mincharnum=1, pad_value="#", tokenexp="[a-z]+")
    yield op("TransposeMatMul", floats(2, 4, 8), floats(6, 8), transB=1)
    yield op("Trilu", floats(2, 4, 4), int64(1))
    yield op("UnfoldTensor", floats(2, 12), size=4, step=2)
    yield op("Unique", float32(rng.ids(12)), outputs=3)
    yield op(
        "WordConvEmbedding",
        int32(rng.ids(3, 6)),
        floats(4, 1, 2, 5),
        floats(4),
        floats(8, 5),
        outputs=[TensorProto.FLOAT],
    )


def _recurrent(rng: Dice) -> Iterator[Example]:
    op, floats = Domain("com.microsoft", 1), rng.floats
    # Three steps, a batch of two, five features, four hidden units, and a memory of three steps by six.
    attention = [floats(1, 4, 2), floats(1, 6, 2), floats(1, 2), floats(2, 3, 6)]
    weights = [floats(1, 16, 5 + 6), floats(1, 16, 4), floats(1, 32), None, None, None, None]
    yield op("AttnLSTM", floats(3, 2, 5), *weights, *attention, outputs=[TensorProto.FLOAT] * 3, hidden_size=4)


def _blocked(rng: Dice) -> Iterator[Example]:
    """Sixteen channels fill whole blocks with any width of vector."""
    op, image = Domain("com.microsoft.nchwc", 1), rng.floats(2, 16, 6, 6)
    yield op("AveragePool", image, kernel_shape=[2, 2])
    yield op("Conv", image, rng.floats(16, 16, 3, 3), rng.floats(16), kernel_shape=[3, 3])
    yield op("GlobalAveragePool", image)
    yield op("GlobalMaxPool", image)
    yield op("MaxPool", image, kernel_shape=[2, 2])
    yield op("ReorderInput", image)
    yield op("ReorderOutput", image, channels=16)
    yield op("Upsample", image, scales=[1, 1, 2, 2])
    yield op("Upsample", image, scales=[1, 1, 2, 2], mode="linear")
