"""Writes a model and samples for each text and signal operator of onnxruntime-extensions, for a sweep.

python benchmarks/sweep_extensions.py DIR
ortstress sweep DIR --set 'sessions.main.custom_ops=[PATH]'      (onnxruntime_extensions.get_library_path())
"""

import json
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from onnx import TensorProto

from ortstress.scenario.corpus.building import CorpusModel
from ortstress.scenario.corpus.own.notation import Dice, Domain, float32, int64, strings

TEXT, IDS, IDS32, REAL, FLAG = (getattr(TensorProto, name) for name in ("STRING", "INT64", "INT32", "FLOAT", "BOOL"))
SENTENCES = ["The quick brown fox jumps.", "Threads interleave unpredictably, don't they?", "Hello world"]


def fetched(repository: str, name: str) -> bytes:
    return Path(hf_hub_download(repository, name)).read_bytes()


def operators(turn: int) -> list:
    """The same operators for each turn, with other values."""
    op, rng, sentence = Domain("ai.onnx.contrib", 1), Dice(str(turn)), SENTENCES[turn]
    text, words = strings([sentence]), strings(sentence.split())
    gpt2 = {
        "vocab": fetched("distilbert/distilgpt2", "vocab.json"),
        "merges": fetched("distilbert/distilgpt2", "merges.txt"),
    }
    bert, pieces = fetched("Xenova/all-MiniLM-L6-v2", "vocab.txt"), fetched("google-t5/t5-small", "spiece.model")
    numbered = json.dumps({word: number for number, word in enumerate(bert.decode().splitlines())})
    ids, no, yes = 2000 + rng.ids(4 + turn), np.array([False]), np.array([True])
    patterns = [strings([r"\s"]), strings([""])]
    return [
        op("GPT2Tokenizer", text, outputs=[IDS, IDS], **gpt2),
        op("CLIPTokenizer", text, outputs=[IDS, IDS, IDS], **gpt2),
        op("RobertaTokenizer", text, outputs=[IDS, IDS, IDS], **gpt2),
        op("BertTokenizer", text, outputs=[IDS] * 4, vocab_file=bert),
        op("HfBertTokenizer", strings([sentence, "Why?"]), outputs=[IDS] * 3, vocab_file=bert),
        op("BertTokenizerDecoder", ids, int64([[0, 3]]), outputs=[TEXT], vocab_file=bert, use_indices=1),
        op("BasicTokenizer", text, outputs=[TEXT]),
        op(
            "WordpieceTokenizer",
            words,
            int64([0, len(words)]),
            outputs=[TEXT, IDS, IDS, IDS],
            vocab=numbered,
            suffix_indicator="##",
            unknown_token="[UNK]",
        ),
        op("SentencepieceTokenizer", text, int64([0]), float32([0]), no, yes, no, outputs=[IDS32, IDS], model=pieces),
        op("SentencepieceDecoder", ids, outputs=[TEXT], model=pieces),
        op("StringUpper", words, outputs=[TEXT]),
        op("StringLower", words, outputs=[TEXT]),
        op("StringStrip", words, outputs=[TEXT]),
        op("StringLength", words, outputs=[IDS]),
        op("StringConcat", words, words[::-1], outputs=[TEXT]),
        op("StringEqual", words, words[::-1], outputs=[FLAG]),
        op("StringJoin", words, strings(["-"]), int64([0]), outputs=[TEXT]),
        op("StringSplit", text, strings([" "]), yes, outputs=[IDS, TEXT, IDS]),
        op("StringToHashBucket", words, int64([97]), outputs=[IDS]),
        op("StringToHashBucketFast", words, int64([97]), outputs=[IDS]),
        op("StringRegexReplace", text, strings(["[aeiou]"]), strings(["_"]), outputs=[TEXT]),
        op("StringECMARegexReplace", text, strings(["[aeiou]"]), strings(["_"]), outputs=[TEXT]),
        op("StringRegexSplitWithOffsets", text, *patterns, outputs=[TEXT, IDS, IDS, IDS]),
        op("StringECMARegexSplitWithOffsets", text, *patterns, outputs=[TEXT, IDS, IDS, IDS]),
        op("StringMapping", words, outputs=[TEXT], map="fox\tdog\nworld\tmoon"),
        op("StringToVector", words, outputs=[IDS], map="fox\t1 2\nworld\t3 4", unk="0 0"),
        op("VectorToString", rng.ids(3, 1), outputs=[TEXT], map="a\t1\nb\t2\nc\t3\nd\t4", unk="?"),
        op("MaskedFill", words, np.arange(len(words)) % 2 == 0, outputs=[TEXT]),
        op("SegmentExtraction", np.sort(rng.ids(1, 9)), outputs=[IDS, IDS]),
        op("SegmentSum", rng.floats(4, 3), int64([0, 0, 1, 2]), outputs=[REAL]),
        op("NegPos", rng.floats(2, 4), outputs=[REAL, REAL]),
        op("Inverse", rng.floats(3, 3) + 4 * np.eye(3, dtype=np.float32), outputs=[REAL]),
        op("StftNorm", rng.floats(1, 256), int64(32), int64(16), rng.scales(32), int64(32), outputs=[REAL]),
    ]


def main(folder: Path) -> None:
    for turns in zip(*map(operators, range(len(SENTENCES))), strict=True):
        first, samples = turns[0], [each.values for each in turns]
        model = first.model(samples)
        model.opset_import.add(domain="", version=17)
        CorpusModel(first.name, first.operator, model, samples, is_large=False).save(folder / first.node.op_type)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
