"""A load's recent calls, kept for as long as the check of a window may need them."""

from collections import deque

from ortstress.model.history import Call
from ortstress.model.load import BEGIN, END, INSTANCE, Rows, is_request
from ortstress.model.plan import Plan
from ortstress.model.steps import Replay
from ortstress.model.trial import Trial
from ortstress.profiling.trace import EVENT_CAP


class Backlog:
    def __init__(self, plan: Plan, trial: Trial) -> None:
        self._plan = plan
        self._threads = trial.threads
        self._rows: list[deque[Rows]] = [deque() for _ in trial.threads]
        # Changes of a window, and requests that failed.
        self._calls: deque[Call] = deque()
        self._tids: list[int] = []
        # Per thread, the keeper of windows last: every call that began before this time has been heard of.
        self.settled = [0] * (len(trial.threads) + 1)

    def add(self, tids: list[int], rows_by_thread: list[Rows], calls: list[Call]) -> None:
        self._tids = tids
        for thread, rows in enumerate(rows_by_thread):
            if len(rows):
                self._rows[thread].append(rows)
                self.settled[thread] = int(rows[-1, END])
        for call in calls:
            if call.thread >= 0:
                self.settled[call.thread] = max(self.settled[call.thread], call.end)
            if call.changed_window or (is_request(call.traits) and (call.error or call.mismatch)):
                self._calls.append(call)

    def forget_before(self, time: int) -> None:
        # Past the cap the trace is lost anyway, so a window left open cannot make this grow for ever.
        for batches in self._rows:
            count = sum(map(len, batches))
            while len(batches) > 1 and (batches[0][-1, END] < time or count > EVENT_CAP):
                count -= len(batches.popleft())
        while self._calls and (self._calls[0].end < time or len(self._calls) > EVENT_CAP):
            self._calls.popleft()

    def between(self, since: int, until: int, instance: int) -> list[Call]:
        """The calls in flight at any time in between. Of those that went well, only the ones on this instance."""
        calls = [call for call in self._calls if call.end >= since and call.begin <= until]
        for thread, batches in enumerate(self._rows):
            for rows in batches:
                wanted = (rows[:, END] >= since) & (rows[:, BEGIN] <= until) & (rows[:, INSTANCE] == instance)
                calls += self._as_calls(thread, rows[wanted])
        return calls

    def latest(self, count: int) -> list[Call]:
        calls = list(self._calls)[-count:]
        for thread, batches in enumerate(self._rows):
            wanted = count
            for rows in reversed(batches):
                calls += self._as_calls(thread, rows[-wanted:])
                wanted -= len(rows)
                if wanted <= 0:
                    break
        return sorted(calls, key=lambda call: call.begin)[-count:]

    def _as_calls(self, thread: int, rows: Rows) -> list[Call]:
        calls = []
        for number, input_number, instance, _, begin, end in rows.tolist():
            step = self._threads[thread].steps[number]
            call = Call(thread, number, step.kind, step.session, input_number, self._tids[thread], instance, begin, end)
            if isinstance(step.action, Replay) and (graph := self._plan.sessions[step.session].graph):
                call.uncaptured = not (graph.capture and step.action.captured)
            calls.append(call)
        return calls
