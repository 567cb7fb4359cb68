"""The classical models and preprocessors of ai.onnx.ml."""

from collections.abc import Iterator
from typing import Any

from ortstress.scenario.corpus.example import Example
from ortstress.scenario.corpus.own.notation import Dice, Domain, strings

_FEATURES = 6
# Enough for ORT to share a forest out by trees as well as by rows.
_TREES = 100


def examples() -> Iterator[Example]:
    rng, op = Dice(__name__), Domain("ai.onnx.ml", 3)
    rows, words = rng.floats(4, _FEATURES), ["red", "green", "blue"]

    def numbers(count: int) -> Any:
        return rng.floats(count).tolist()

    yield op("CastMap", {1: 0.5, 2: 1.5, 4: 2.5}, cast_to="TO_FLOAT", map_form="SPARSE", max_map=6)
    yield op("CategoryMapper", strings([*words, "grey"]), cats_strings=words, cats_int64s=[1, 2, 3])
    yield op("CategoryMapper", rng.ids(6), cats_strings=words, cats_int64s=[1, 2, 3])
    yield op("DictVectorizer", {1: 0.5, 2: 1.5, 4: 2.5}, int64_vocabulary=[1, 2, 3, 4])
    yield op("FeatureVectorizer", rows, rng.floats(4, 2), inputdimensions=[_FEATURES, 2])
    yield op("Imputer", rows.round(), imputed_value_floats=[0.5], replaced_value_float=0.0)
    linear = {"coefficients": numbers(3 * _FEATURES), "intercepts": numbers(3)}
    yield op("LinearClassifier", rows, outputs=2, classlabels_strings=words, post_transform="SOFTMAX", **linear)
    yield op("LinearRegressor", rows, targets=3, **linear)
    yield op("Normalizer", rows, norm="L2")
    yield op("OneHotEncoder", rng.ids(6), cats_int64s=list(range(8)))
    yield op("Scaler", rows, offset=numbers(_FEATURES), scale=numbers(_FEATURES))
    machine: dict[str, Any] = {
        "kernel_type": "RBF",
        "kernel_params": [0.5, 0.0, 3.0],
        "support_vectors": numbers(4 * _FEATURES),
        "coefficients": numbers(4),
        "rho": [0.1],
    }
    odds: dict[str, Any] = {"prob_a": [-1.5], "prob_b": [0.1]}
    yield op("SVMClassifier", rows, outputs=2, classlabels_ints=[0, 1], vectors_per_class=[2, 2], **odds, **machine)
    yield op("SVMRegressor", rows, n_supports=4, **machine)
    votes = _forest(rng, "class", 3)
    yield op("TreeEnsembleClassifier", rows, outputs=2, classlabels_int64s=[0, 1, 2], **votes)
    yield op("TreeEnsembleRegressor", rows, n_targets=1, **_forest(rng, "target", 1))
    yield op("TreeEnsembleRegressor", rows, n_targets=2, aggregate_function="MAX", **_forest(rng, "target", 2))
    yield op("ZipMap", rng.floats(4, 3), classlabels_strings=words)


def _forest(rng: Dice, prefix: str, targets: int) -> dict[str, Any]:
    """Trees of one question and two leaves."""
    trees = range(_TREES)
    return {
        "nodes_treeids": [tree for tree in trees for _ in range(3)],
        "nodes_nodeids": [0, 1, 2] * _TREES,
        "nodes_featureids": [tree % _FEATURES for tree in trees for _ in range(3)],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"] * _TREES,
        "nodes_values": rng.floats(3 * _TREES).tolist(),
        "nodes_truenodeids": [1, 0, 0] * _TREES,
        "nodes_falsenodeids": [2, 0, 0] * _TREES,
        f"{prefix}_treeids": [tree for tree in trees for _ in range(2)],
        f"{prefix}_nodeids": [1, 2] * _TREES,
        f"{prefix}_ids": [leaf % targets for leaf in range(2 * _TREES)],
        f"{prefix}_weights": rng.scales(2 * _TREES).tolist(),
    }
