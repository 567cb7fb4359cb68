"""Mistakes that involve more than one key."""

import difflib

from ortstress.errors import suggest
from ortstress.model.providers import CUDA, SHORT_NAMES, full_name, names_a_library, names_a_package, provider_of
from ortstress.model.steps import KIND_OF, Idle, SendRequest, ShrinkArena
from ortstress.scenario import limits
from ortstress.scenario.schema import Session
from ortstress.scenario.variant import Variant


def provider_name(session: Session) -> str:
    return full_name(session.provider)


def unknown_provider(written: str) -> str:
    others = f"ORT's full names, such as {CUDA}, work too, and so does a plugin's package or the path of its library."
    return f"unknown provider '{written}'. {suggest(written, SHORT_NAMES)} {others}"


def check_rules(variant: Variant) -> None:
    scenario = variant.scenario
    _check_code(variant)
    _check_actors(variant)
    if len(scenario.sessions) > limits.SESSIONS:
        variant.fail("sessions", f"the limit is {limits.SESSIONS} sessions.")
    if scenario.library and scenario.api != "c":
        variant.fail("library", "only the C API loads a library of your own. Add `api: c`.")
    if scenario.logging.callback and scenario.api == "c":
        variant.fail("logging.callback", "this is the Python API's log callback. Remove `api: c`.")
    if scenario.load and not scenario.load.duration:
        variant.fail("load.duration", "must be longer than zero.")
    if scenario.load and any(action.exits for actor in scenario.actors.values() for action in actor.actions):
        variant.fail("load", "an `exit` step would end the load at once. Remove one of the two.")
    if scenario.search.budget is not None and scenario.search.budget <= 0:
        variant.fail("search.budget", "must be longer than zero.")
    for name, session in scenario.sessions.items():
        _check_session(variant, name, session)
        if variant.has_lanes_on(name):
            _check_lanes(variant, name, session)
    _ = variant.profiling


def _check_code(variant: Variant) -> None:
    scenario, code = variant.scenario, variant.scenario.code
    callers = [name for name, actor in scenario.actors.items() if any(a.calls_code for a in actor.actions)]
    if code is None:
        if callers:
            variant.fail(f"actors.{callers[0]}", "`call` needs your code. Add `code: {file: service.py, setup: make}`.")
        for name, actor in scenario.actors.items():
            if any(isinstance(action, Idle) for action in actor.actions):
                variant.fail(f"actors.{name}", "`idle` lets time pass for your `code`, and there is none. Use `sleep`.")
        if not scenario.sessions:
            variant.fail("sessions", "the key 'sessions' is missing or empty. Add a session, or your own `code`.")
        return
    if (code.file is None) == (code.module is None):
        variant.fail("code", "give one of `file` and `module`.")
    if code.app is not None and code.setup is not None:
        variant.fail("code.app", "stands in place of `setup`. Keep one of the two.")
    for name, actor in scenario.actors.items():
        for request in (action for action in actor.actions if isinstance(action, SendRequest)):
            _check_request(variant, f"actors.{name}", request)
    if not callers:
        variant.fail("code", "no actor calls it. Add a step such as `{call: predict}`.")
    if scenario.api == "c":
        variant.fail("api", "your code uses ORT's Python API. Remove `api: c`.")


def _check_request(variant: Variant, key: str, request: SendRequest) -> None:
    code = variant.scenario.code
    if code is None or code.app is None:
        variant.fail(key, "`request` needs an app. Add it to `code`, as in `app: create_app`.")
    if not request.path.startswith("/"):
        variant.fail(key, f"the path '{request.path}' must begin with a slash. The app is called inside the process.")
    if (request.json is not None) + bool(request.body) + bool(request.form or request.files) > 1:
        variant.fail(key, "a request has one body. Keep `json`, or `body`, or `form` with `files`.")


def _check_actors(variant: Variant) -> None:
    scenario = variant.scenario
    for name, actor in scenario.actors.items():
        on_sessions = [action for action in actor.actions if action.uses_session and not action.is_idle]
        if on_sessions and not scenario.sessions:
            kind = KIND_OF[type(on_sessions[0])]
            variant.fail(f"actors.{name}", f"`{kind}` needs a session. Add `sessions`, or do it in a `call`.")
        if not actor.session and len(scenario.sessions) > 1 and on_sessions:
            variant.fail(f"actors.{name}", f"say which `session` it uses: {', '.join(scenario.sessions)}.")
        for session in actor.session:
            if session not in scenario.sessions:
                variant.fail(f"actors.{name}.session", f"no session '{session}'. {suggest(session, scenario.sessions)}")
    threads = sum(actor.threads for actor in scenario.actors.values())
    if threads > limits.THREADS:
        variant.fail("actors", f"{threads} threads in all, and the limit is {limits.THREADS}.")
    steps = sum(a.threads * a.repeat * len(a.steps) * (len(a.session) or 1) for a in scenario.actors.values())
    if steps > limits.STEPS:
        variant.fail("actors", f"{steps:,} steps in a trial, and the limit is {limits.STEPS:,}. Use `load`.")


def _check_session(variant: Variant, name: str, session: Session) -> None:
    scenario, key, provider = variant.scenario, f"sessions.{name}", provider_name(session)
    # Whether a package is installed only the interpreter under test can say, but a slip in a short name shows here.
    is_slip = bool(difflib.get_close_matches(provider.lower(), SHORT_NAMES, cutoff=0.7)) and provider.isalnum()
    is_plugin = names_a_library(provider) or (names_a_package(provider) and not is_slip)
    if not (is_plugin or provider.endswith("ExecutionProvider")):
        variant.fail(f"{key}.provider", unknown_provider(provider))
    if scenario.api == "c" and not provider_of(provider).is_orts_own:
        variant.fail(f"{key}.provider", "`api: c` drives the CPU provider only. Remove one of the two.")
    actions = variant.actions_on(name)
    if scenario.api != "c" and any(action.writes_own_trace for action in actions):
        variant.fail("actors", "run-level profiling (`profile: true`) exists only in the C API. Add `api: c`.")
    intra = scenario.global_thread_pool.intra if scenario.global_thread_pool else session.options.intra_op_num_threads
    if intra == 1 and any(action.is_async for action in actions):
        variant.fail(f"{key}.options.intra_op_num_threads", "run_async needs a pool. Set 2 or more threads.")
    if session.options.enable_cpu_mem_arena is False and ShrinkArena() in actions:
        variant.fail(f"{key}.options.enable_cpu_mem_arena", "shrink_arena needs the arena. Turn it on.")


def _check_lanes(variant: Variant, name: str, session: Session) -> None:
    key = f"sessions.{name}"
    if not provider_of(provider_name(session)).captures_graphs:
        variant.fail(f"{key}.provider", "`replay` needs graph capture. Set the provider to cuda or webgpu.")
    actions = variant.actions_on(name)
    others = [KIND_OF[type(a)] for a in actions if (a.runs and not a.uses_lane) or a.changes_lifetime]
    if others:
        advice = "For an uncaptured run use `{replay: {captured: false}}`; otherwise use a second session."
        variant.fail(key, f"a session with lanes cannot also take `{min(others)}`. {advice}")
    load = variant.scenario.load
    if load and (load.window or any(action.opens_window for action in actions)):
        variant.fail("load", "lanes capture every window's session in advance, so a load cannot open windows.")
