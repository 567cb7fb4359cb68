"""Tells a pool that rounds otherwise from one that is steadily wrong.

A last digit can flip a label, and all that follows from it, so the model's outputs cannot say which
it is. The node where the two runs part can: from equal inputs, rounding makes only small differences.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from ortstress.engine.setup.asking import Observation
from ortstress.engine.setup.references import ReferenceMaker
from ortstress.model.plan import SessionPlan
from ortstress.model.serial import SerialRequest
from ortstress.model.tensors import Array, digest_of, tensors_in
from ortstress.scenario.model_copies import with_all_outputs
from ortstress.workers.comparison import usual_tolerance
from ortstress.workers.reference import References, read_answer

AskPool = Callable[[SessionPlan, SerialRequest], Observation]
# A kernel may quantize each part of a split batch with a scale of its own, and steps of eight bits add up.
_QUANTIZED_TOLERANCE = 1 / 16


def node_at_fault(references: ReferenceMaker, serial: SessionPlan, number: int, ask_pool: AskPool) -> str | None:
    """A node whose answer changes with the pool by more than rounding explains. None if none is seen."""
    if references.model.is_ort_format:
        return None
    folder = references.asker.folder / "opened"
    path, names, nodes = with_all_outputs(references.model, folder)
    opened = dataclasses.replace(serial, model=str(path), output_types=dict.fromkeys(names, 0) | serial.output_types)
    files = folder / "alone.npz", folder / "pooled.npz"
    if references.asker.ask(opened, SerialRequest((number,), str(files[0])), references.hang_limits).has_failed:
        return None
    if ask_pool(opened, SerialRequest((number,), str(files[1]))).has_failed:
        return None
    alone, pooled = (dict(zip(names, read_answer(file), strict=True)) for file in files)
    changed = {name for name in names if digest_of(alone[name]) != digest_of(pooled[name])}
    known = {name: list(tensors_in(value)) for name, value in References(serial).feeds[number].items()} | alone
    for node in nodes:
        outputs = [name for name in node.outputs if name in changed]
        if outputs and node.inputs.isdisjoint(changed) and not node.is_opaque:
            operands = [part for name in node.inputs for part in known.get(name, ())]
            is_quantized = node.has_8_bit_weights or any(part.dtype in (np.int8, np.uint8) for part in operands)
            if not any(_is_rounding(alone[name], pooled[name], operands, is_quantized) for name in outputs):
                return node.name
    return None


def _is_rounding(
    alone: Sequence[Array], pooled: Sequence[Array], operands: Sequence[Array], is_quantized: bool
) -> bool:
    if len(alone) != 1 or len(pooled) != 1 or alone[0].shape != pooled[0].shape:
        return False
    tolerance = usual_tolerance(alone[0].dtype.name)
    if tolerance is None:
        return False
    tolerance = max(tolerance, _QUANTIZED_TOLERANCE) if is_quantized else tolerance
    # Terms may cancel, so the error goes with the largest value in sight, not with the result.
    floats = [part for part in (*alone, *operands) if part.dtype.kind in "fc"]
    scale = max(float(np.abs(part[np.isfinite(part)]).max(initial=0)) for part in floats)
    return bool(np.allclose(alone[0], pooled[0], rtol=0, atol=tolerance * scale, equal_nan=True))
