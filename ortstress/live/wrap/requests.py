"""A live request and its answer, copied so that a twin can repeat it later. Only an open window has any."""

import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ortstress.adapters.session_hook import RunCall
from ortstress.profiling.feeds import Feed, bound_feed, copy_feed

# Of the requests that wait for one twin.
MAX_WAITING_BYTES = 64 << 20
# What a request takes beside its arrays.
_OVERHEAD_BYTES = 1000
# The outputs that `run` cannot return.
_NOT_IN_NUMPY = re.compile(r"bfloat16|float[48]|int[24]\b|sparse")


@dataclass
class Request:
    feed: Feed
    output_names: list[str] | None
    run_options: Any
    # The session's own. None where it went into buffers of the program's.
    answer: list[Any] | None = None

    @property
    def size(self) -> int:
        arrays = (*self.feed.values(), *(self.answer or ()))
        return _OVERHEAD_BYTES + sum(getattr(array, "nbytes", _OVERHEAD_BYTES) for array in arrays)

    def keep_answer(self, outputs: Any) -> None:
        if outputs is not None:
            self.answer = [copy.deepcopy(each.numpy() if hasattr(each, "numpy") else each) for each in outputs]


def named_inputs(call: RunCall) -> Mapping[str, Any]:
    feed: Mapping[str, Any] = call.feed
    return feed if hasattr(feed, "keys") else bound_feed(feed)


def copy_request(call: RunCall) -> Request | None:
    """None for one that `run` cannot repeat. Call it before the run, which may write over its inputs."""
    session, names = call.session, call.arguments.get("output_names")
    if any(_NOT_IN_NUMPY.search(output.type) for output in session.get_outputs()):
        return None
    feed = copy_feed(session, named_inputs(call), MAX_WAITING_BYTES)
    return None if feed is None else Request(feed, list(names) if names else None, call.arguments.get("run_options"))
