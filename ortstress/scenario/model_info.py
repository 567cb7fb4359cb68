"""What ortstress needs to know about a model. Only reading one takes onnx, which is slow to import."""

from dataclasses import dataclass
from pathlib import Path

MODEL_SUFFIXES = (".onnx", ".ort")


@dataclass(frozen=True)
class Usage:
    # The rows of a table that the input indexes.
    table_rows: int | None = None
    # Those of a Conv that takes it.
    channels: int | None = None
    compared_with: tuple[float, ...] = ()


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output. For a sequence or a map, the type and shape are those of its values."""

    # 0 for what holds no plain tensors.
    element_type: int
    # A size, or a symbolic name ("" if it has none). None if even the rank is unknown.
    shape: tuple[int | str, ...] | None
    usage: Usage
    is_optional: bool = False
    is_sequence: bool = False
    # Not 0 for a map.
    key_type: int = 0

    @property
    def is_tensor(self) -> bool:
        return not (self.is_sequence or self.key_type)


@dataclass(frozen=True)
class ModelInfo:
    path: Path
    # Of the file, followed by its side files.
    sha256: str
    is_ort_format: bool
    inputs: dict[str, TensorInfo]
    outputs: dict[str, TensorInfo]
    output_types: dict[str, int]
    optional_outputs: tuple[str, ...]
    random_outputs: tuple[str, ...]
    # The inputs that scale the noise of a random operator, or switch it on.
    noise_inputs: tuple[str, ...]
    needs_unique_indices: bool
    # "If node 'name'", at any depth.
    control_flow: tuple[str, ...]
    node_names: frozenset[str]
    node_count: int
    nodes_in_branches: int
    # Its side files: external data and compiled graphs. Relative to the model.
    external_files: tuple[str, ...]

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in [self.path, *(self.path.parent / n for n in self.external_files)])

    @property
    def packed_name(self) -> str:
        """ORT knows its own format by the file's name."""
        return "model.ort" if self.is_ort_format else "model.onnx"
