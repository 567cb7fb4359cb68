"""State that a model hands from one run to the next: which output feeds which input."""

import re
from collections.abc import Iterator, Mapping

from ortstress.errors import suggest
from ortstress.model.tensors import RAW_BITS
from ortstress.scenario.model_info import ModelInfo, TensorInfo
from ortstress.scenario.variant import Variant

# By input: the output that feeds it.
Carry = Mapping[str, str]

_STATE_WORDS = {"past", "present", "state", "states", "cache", "caches", "cached", "hidden", "cell", "memory", "mem"}
_STATE_WORDS |= {"mems", "kv", "carry", "history"}
# A recurrent network's, which are state only where both names have them.
_STATE_LETTERS = {"h", "c", "hx", "cx"}
# They say on which side of a run a value stands, and not which value it is.
_SIDE_WORDS = {"past", "present", "in", "input", "out", "output", "new", "next", "prev", "previous", "initial", "init"}
_SIDE_WORDS |= {"final", "updated", "n", "old"}
# A transformer's layers have these, and no run needs another's.
_ACTIVATIONS = re.compile(r"encoder_|hidden_states|last_hidden", re.IGNORECASE)


def usual_carry(model: ModelInfo) -> dict[str, str]:
    """Those whose names leave no doubt, as `past_key_values.0.key` and `present.0.key`, or `state` and `stateN`."""
    by_stem: dict[tuple[str, ...], list[str]] = {}
    for name in model.outputs:
        by_stem.setdefault(_stem(name), []).append(name)
    carry = {}
    for name, info in model.inputs.items():
        outputs = [each for each in by_stem.get(_stem(name), ()) if not _why_unfit(info, model.outputs[each])]
        if len(outputs) == 1 and (_is_named_as_state(name) or _STATE_LETTERS.issuperset(_stem(name)[:1] or "?")):
            carry[name] = outputs[0]
    return carry


def left_behind(model: ModelInfo, carry: Carry) -> dict[str, str]:
    """The pairs that look carried, and are not. An output that only might be the one will do."""
    pairs = {name: output for name, output in usual_carry(model).items() if name not in carry}
    free = [name for name in model.outputs if name not in (*carry.values(), *pairs.values())]
    for name, info in model.inputs.items():
        if name not in carry and name not in pairs and _is_named_as_state(name):
            fitting = [each for each in free if _is_named_as_state(each) and not _why_unfit(info, model.outputs[each])]
            if fitting:
                free.remove(pairs.setdefault(name, fitting[0]))
    return pairs


def checked_carry(variant: Variant, session: str, model: ModelInfo) -> dict[str, str]:
    carry = dict(variant.scenario.sessions[session].carry or {})
    for name, output in carry.items():
        key = f"sessions.{session}.carry.{name}"
        if name not in model.inputs:
            is_reversed = name in model.outputs and output in model.inputs
            advice = f"The input comes first: {{{output}: {name}}}." if is_reversed else suggest(name, model.inputs)
            variant.fail(key, f"the model has no input '{name}'. {advice}")
        if output not in model.outputs:
            variant.fail(key, f"the model has no output '{output}'. {suggest(output, model.outputs)}")
        if problem := _why_unfit(model.inputs[name], model.outputs[output]):
            variant.fail(key, f"the output '{output}' cannot feed it: {problem}. Name the output with its next value.")
    if carry and variant.has_lanes_on(session):
        variant.fail(f"sessions.{session}.carry", "a lane replays fixed inputs. Use `run` in place of `replay`.")
    return carry


def _words(name: str) -> Iterator[str]:
    for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name):
        word = word.lower()
        # As in `hn` and `staten`.
        yield from (word[:-1], "n") if word[-1] == "n" and word[:-1] in _STATE_WORDS | _STATE_LETTERS else (word,)


def _stem(name: str) -> tuple[str, ...]:
    words = list(_words(re.sub(r"(?<=past|sent)_key_values?(?![a-z])", "", name)))
    stem = tuple(word for word in words if word not in _SIDE_WORDS)
    # The first and the last of a recurrent network's states are h0 and hn.
    return stem[:1] if stem[1:] == ("0",) and stem[0] in _STATE_LETTERS else stem


def _is_named_as_state(name: str) -> bool:
    return not _STATE_WORDS.isdisjoint(_words(name)) and not _ACTIVATIONS.search(name)


def _why_unfit(taken: TensorInfo, given: TensorInfo) -> str:
    if not (taken.is_tensor and given.is_tensor) or RAW_BITS.get(taken.element_type, 8) < 8:
        return "only tensors of whole bytes are carried"
    if given.element_type not in (0, taken.element_type):
        return "their types differ"
    if taken.shape is None or given.shape is None:
        return ""
    sizes = zip(taken.shape, given.shape, strict=False)
    if len(taken.shape) != len(given.shape) or any(type(a) is type(b) is int and a != b for a, b in sizes):
        return f"its shape is {list(given.shape)}, and the input's {list(taken.shape)}"
    return ""
