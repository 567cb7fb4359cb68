"""com.microsoft's layers of language models. Most examples are a batch of 2, of 4 tokens, with 32 features."""

from collections.abc import Iterator

import numpy as np

from ortstress.scenario.corpus.example import Example
from ortstress.scenario.corpus.own.notation import Dice, Domain, int32, int64


def examples() -> Iterator[Example]:
    rng, op = Dice(__name__), Domain("com.microsoft", 1)
    yield from _attention(rng, op)
    yield from _normalization(rng, op)
    yield from _recurrence(rng, op)
    yield from _routing(rng, op)
    yield from _tokens(rng, op)


def _attention(rng: Dice, op: Domain) -> Iterator[Example]:
    floats = rng.floats
    tokens = [floats(2, 4, 32), floats(2, 4, 32), floats(2, 4, 32)]
    # Cosines and sines for 16 positions, and heads of 16 features.
    angles = [floats(16, 8), floats(16, 8)]
    projection = [floats(32, 96), floats(96)]
    yield op("Attention", tokens[0], *projection, int32([4, 3]), num_heads=2)
    yield op(
        "Attention", tokens[0], *projection, None, floats(2, 2, 2, 3, 16), outputs=2, num_heads=2, unidirectional=1
    )
    yield op("MultiHeadAttention", *tokens, floats(96), num_heads=2)
    past = [floats(2, 2, 3, 16), floats(2, 2, 3, 16)]
    yield op("MultiHeadAttention", *tokens, None, None, None, *past, outputs=3, num_heads=2)
    yield op("DecoderMaskedMultiHeadAttention", floats(2, 1, 32), *past, num_heads=2)
    grouped, heads = [tokens[0], floats(2, 4, 16), floats(2, 4, 16)], {"num_heads": 2, "kv_num_heads": 1}
    yield op("GroupQueryAttention", *grouped, None, None, int32([3, 3]), int32(4), outputs=3, **heads)
    next_token = [floats(2, 1, 32), floats(2, 1, 16), floats(2, 1, 16), floats(2, 1, 3, 16), floats(2, 1, 3, 16)]
    yield op("GroupQueryAttention", *next_token, int32([3, 3]), int32(4), *angles, outputs=3, do_rotary=1, **heads)
    yield op("RotaryEmbedding", tokens[0], rng.ids(2, 4), *angles)
    yield op("MRotaryEmbedding", tokens[0], rng.ids(3, 2, 4), *angles, mrope_section=[4, 2, 2], num_heads=2)


def _normalization(rng: Dice, op: Domain) -> Iterator[Example]:
    floats = rng.floats
    hidden, skip, streams = floats(2, 4, 32), floats(2, 4, 32), floats(2, 4, 2, 16)
    yield op("SkipLayerNormalization", hidden, skip, floats(32), floats(32), floats(32))
    yield op("SkipSimplifiedLayerNormalization", hidden, skip, floats(32), floats(32))
    ids, tables = [int32(rng.ids(2, 4)), int32(rng.ids(2, 4))], [floats(8, 32), floats(8, 32), floats(8, 32)]
    yield op("EmbedLayerNormalization", *ids, *tables, floats(32), floats(32), np.ones((2, 4), np.int32), outputs=2)
    yield op("BranchwiseRMSNorm", streams, floats(2, 16))
    yield op("GatedRMSNorm", hidden, floats(16), skip)
    yield op("GatedAdd", hidden, skip, floats(2, 4, 1))
    yield op("ScaledSiLU", hidden, alpha=0.5)
    yield op("EngramGate", streams, floats(2, 4, 2, 16), floats(2, 4, 16), floats(2, 16), floats(2, 16))
    yield op("HyperConnectionPreMix", streams, floats(2, 4, 2))
    yield op("HyperConnectionPostMix", streams, floats(2, 4, 16), floats(2, 4, 2), floats(2, 4, 2, 2))


def _recurrence(rng: Dice, op: Domain) -> Iterator[Example]:
    floats, scales = rng.floats, rng.scales
    kernel, state = floats(8, 1, 3), floats(2, 8, 2)
    yield op("CausalConvWithState", floats(2, 8, 4), kernel, floats(8), state, outputs=2, activation="silu")
    yield op("VarlenCausalConvWithState", floats(7, 8), kernel, int32([0, 4, 7]), floats(8), state, outputs=2)
    tokens, gates = [floats(2, 4, 32), floats(2, 4, 32), floats(2, 4, 32)], [-scales(2, 4, 2), scales(2, 4, 2)]
    yield op("LinearAttention", *tokens, floats(2, 2, 16, 16), *gates, outputs=2, q_num_heads=2, kv_num_heads=2)
    yield op("LinearAttentionGate", floats(2, 4, 2), floats(2), -scales(2), floats(2, 4, 2), outputs=2)
    packed = [floats(7, 2, 16), floats(7, 2, 16), floats(7, 2, 16), int32([0, 4, 7])]
    yield op("GatedDeltaNet", *packed, -scales(7, 2), scales(7, 2), floats(2, 2, 16, 16), outputs=2)


def _routing(rng: Dice, op: Domain) -> Iterator[Example]:
    floats = rng.floats
    experts = [floats(4, 64, 32), None, floats(4, 32, 32)]
    yield op("MoE", floats(6, 32), floats(6, 4), *experts, k=2, activation_type="swiglu", swiglu_fusion=1)
    yield op("MoEGroupRouter", floats(6, 8), floats(8), top_k=2)


def _tokens(rng: Dice, op: Domain) -> Iterator[Example]:
    ids = rng.ids
    yield op("BifurcationDetector", ids(12), ids(4), int64([1]), outputs=2)
    yield op("NGramRepeatBlock", int64([[1, 2, 1, 2, 1], [3, 3, 4, 3, 3]]), rng.floats(2, 8), ngram_size=2)
    hashing, grams = [int64([3, 5, 7]), int64([11, 13])], {"max_ngram_size": 3, "n_head_per_ngram": 1, "pad_id": 0}
    yield op("NGramHashMapping", ids(2, 4), *hashing, outputs=2, **grams)
    yield op("VarlenNGramHashMapping", ids(7), *hashing, int32([0, 4, 7]), outputs=2, **grams)
