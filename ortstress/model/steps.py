"""The step table: for each kind of step, one class with its settings and its traits.

The class's fields are the settings that a scenario may give. What the step does, its contract and its
form in repro.py are in workers/steps/, in the file that is named as its row.
"""

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NewType

Seconds = NewType("Seconds", float)
LogLevel = Literal["verbose", "info", "warning", "error", "fatal"]


@dataclass(frozen=True)
class Action:
    """What a step asks for. The traits are all that the rest of ortstress knows about a kind."""

    # It makes one ORT Run.
    runs: ClassVar[bool] = False
    # It uses one of its session's inputs.
    takes_input: ClassVar[bool] = False
    # It returns before its Run ends.
    is_async: ClassVar[bool] = False
    # It runs in a graph lane.
    uses_lane: ClassVar[bool] = False
    # It opens or ends a profiling window.
    profiles: ClassVar[bool] = False
    opens_window: ClassVar[bool] = False
    # It creates or destroys a session, in this process or in a child.
    changes_lifetime: ClassVar[bool] = False
    forks: ClassVar[bool] = False
    # It reaches into the runs that other threads have in flight.
    touches_other_runs: ClassVar[bool] = False
    # It calls nothing, so it races with nothing.
    is_idle: ClassVar[bool] = False
    # Without this, the step's session is "".
    uses_session: ClassVar[bool] = True
    # It calls the user's own Python.
    calls_code: ClassVar[bool] = False
    # It ends the worker.
    exits: ClassVar[bool] = False

    @property
    def settings(self) -> dict[str, Any]:
        """Those that are not at their defaults, as scenarios and cases store them."""
        given = {each: getattr(self, each.name) for each in dataclasses.fields(self)}
        return {each.name: value for each, value in given.items() if value != _default_of(each)}

    @property
    def run_config(self) -> dict[str, str]:
        return {}

    @property
    def writes_own_trace(self) -> bool:
        return False

    @property
    def chosen_prefix(self) -> str | None:
        """The name under which its own trace is written, if the scenario chose one."""
        return None

    @property
    def needed_feature(self) -> str | None:
        """The entry of `Build.features` without which it cannot run."""
        return None

    @property
    def seconds_asleep(self) -> float:
        return 0.0

    @property
    def own_inputs(self) -> int:
        """How many inputs it chooses from, if they are not a session's."""
        return 1


def _default_of(setting: "dataclasses.Field[Any]") -> Any:
    if setting.default_factory is dataclasses.MISSING:
        return setting.default
    return setting.default_factory()


class Running(Action):
    runs = takes_input = True


@dataclass(frozen=True)
class Run(Running):
    profile: bool = False
    prefix: str | None = None
    hold: bool = True
    config: dict[str, str] = field(default_factory=dict)

    @property
    def run_config(self) -> dict[str, str]:
        return self.config

    @property
    def writes_own_trace(self) -> bool:
        return self.profile

    @property
    def chosen_prefix(self) -> str | None:
        return self.prefix

    @property
    def needed_feature(self) -> str | None:
        return "run_profiling" if self.profile else None


@dataclass(frozen=True)
class RunAsync(Running):
    is_async = True
    keep: list[Literal["inputs", "options"]] = field(default_factory=list)

    @property
    def needed_feature(self) -> str | None:
        return "run_async"


@dataclass(frozen=True)
class RunIoBinding(Running):
    binding: Literal["own", "shared"] = "own"


class ShrinkArena(Running):
    @property
    def run_config(self) -> dict[str, str]:
        return {"memory.enable_memory_arena_shrinkage": "cpu:0"}


@dataclass(frozen=True)
class Replay(Running):
    uses_lane = True
    captured: bool = True
    stale: bool = False


class StartProfiling(Action):
    profiles = opens_window = True


class EndProfiling(Action):
    profiles = True


class Terminate(Action):
    touches_other_runs = True


class CreateSession(Action):
    changes_lifetime = True


class DropSession(Action):
    changes_lifetime = True


@dataclass(frozen=True)
class Fork(Action):
    changes_lifetime = forks = takes_input = True
    # Left out: the one and then the other.
    then: Literal["run", "drop_session"] | None = None


@dataclass(frozen=True)
class Sleep(Action):
    is_idle = True
    duration: Seconds

    @property
    def seconds_asleep(self) -> float:
        return self.duration


@dataclass(frozen=True)
class SetLogLevel(Action):
    level: LogLevel = "verbose"


class CaptureState(Action):
    pass


@dataclass(frozen=True)
class CallCode(Action):
    calls_code = takes_input = True
    uses_session = False
    function: str
    # Its inputs. Without any, the function is given only the state.
    args: list[Any] = field(default_factory=list)

    @property
    def own_inputs(self) -> int:
        return max(1, len(self.args))

    def argument_text(self, input: int) -> str:
        return repr(self.args[input]) if self.args else ""


@dataclass(frozen=True)
class SendRequest(Action):
    calls_code = takes_input = True
    uses_session = False
    # With its query.
    path: str
    method: str = "GET"
    headers: dict[str, str] = field(default_factory=dict)
    # The body is one of these, but a form may go with files. Each of those is a field's name and a path.
    json: Any = None
    body: str = ""
    form: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)

    @property
    def function(self) -> str:
        return f"{self.method.upper()} {self.path.partition('?')[0]}"

    def argument_text(self, input: int) -> str:
        """All that tells it from another request to the same function."""
        parts = [self.json, self.form or None, self.files or None, self.headers or None]
        texts = [json.dumps(part, ensure_ascii=False) for part in parts if part is not None]
        return " ".join(["".join(self.path.partition("?")[1:]), *texts, self.body]).rstrip()


@dataclass(frozen=True)
class Idle(Action):
    is_idle = takes_input = True
    uses_session = False
    # Left out: a long time, if the code's threads can catch up on it.
    duration: Seconds | None = None

    @property
    def own_inputs(self) -> int:
        """Which of the earliest pending timeouts is left to race with the calls."""
        return 3


@dataclass(frozen=True)
class Exit(Action):
    exits = touches_other_runs = True
    uses_session = False
    by: Literal["return", "sigterm"] = "return"


class RunCommand(Action):
    """The one step of `ortstress exec`. No scenario has it."""

    uses_session = False


UsersCall = CallCode | SendRequest
STEPS: dict[str, type[Action]] = {
    "run": Run,
    "run_async": RunAsync,
    "run_iobinding": RunIoBinding,
    "shrink_arena": ShrinkArena,
    "replay": Replay,
    "start_profiling": StartProfiling,
    "end_profiling": EndProfiling,
    "terminate": Terminate,
    "create_session": CreateSession,
    "drop_session": DropSession,
    "fork": Fork,
    "sleep": Sleep,
    "set_log_level": SetLogLevel,
    "capture_state": CaptureState,
    "call": CallCode,
    "request": SendRequest,
    "idle": Idle,
    "exit": Exit,
}
KIND_OF = {action: kind for kind, action in STEPS.items()}

# No step, but a call in every history: the worker closes each session after the actors have finished.
CLOSE = "close"
EXEC = "exec"
# A close ends any window that is open, as an end does.
TRAITS: dict[str, type[Action]] = STEPS | {CLOSE: EndProfiling, EXEC: RunCommand}
