"""Turns the requests that `attach --record` took into a scenario."""

import hashlib
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ortstress.live.target import Message
from ortstress.model.files import new_folder, write_new
from ortstress.model.providers import CPU
from ortstress.scenario.sources import to_yaml
from ortstress.text import one_line

# Those that can change an answer or a race. The others are about logs and profiles.
_OPTIONS = (
    "intra_op_num_threads",
    "inter_op_num_threads",
    "execution_mode",
    "execution_order",
    "graph_optimization_level",
    "enable_cpu_mem_arena",
    "enable_mem_pattern",
    "enable_mem_reuse",
    "use_deterministic_compute",
)
# For each session, as for a bare model: two runs can race while a third begins or ends.
_THREADS = 3


def write_recording(recorded: Sequence[Message], count: int, out: Path) -> Message:
    """`recorded` has each process's sessions. Those that are alike become one, and the earliest requests are kept."""
    groups: dict[str, list[Message]] = {}
    for session in recorded:
        groups.setdefault(_identity(session), []).append(session)
    requests = sorted(
        (request["time_ns"], request["path"], identity)
        for identity, group in groups.items()
        for session in group
        for request in session["requests"]
    )[:count]
    sessions, counts, not_kept = {}, {}, {}
    for identity, (session, *_) in groups.items():
        paths = [path for _, path, owner in requests if owner == identity]
        if paths:
            folder = new_folder(out, session["session"])
            sessions[folder.name], counts[folder.name] = _save_session(session, paths, folder), len(paths)
            if session.get("not_kept"):
                not_kept[folder.name] = session["not_kept"]
    scenario = {
        "name": "recorded",
        "sessions": sessions,
        "actors": {
            f"{name}-callers": {"session": name, "threads": _THREADS, "steps": ["run", "run"]} for name in sessions
        },
    }
    notes = [f"{name}: not kept: {each}." for name, losses in not_kept.items() for each in losses]
    path = write_new(out, "scenario", ".yaml", "".join(f"# {one_line(note)}\n" for note in notes) + to_yaml(scenario))
    saved = {"scenario": str(path), "requests": counts, "not_kept": not_kept, "ort": recorded[0]["ort"]}
    return {"event": "recording_saved", **saved}


def _settings(session: Message) -> dict[str, Any]:
    settings = {
        "options": {name: session["options"][name] for name in _OPTIONS},
        "config": session["config"],
        "custom_ops": session["custom_ops"],
    }
    if session["provider"] != CPU:
        settings |= {"provider": session["provider"], "provider_options": session["given_provider_options"]}
    return {key: value for key, value in settings.items() if value}


def _identity(session: Message) -> str:
    digests = []
    for path in sorted(Path(session["model"]).parent.rglob("*")):
        if path.is_file():
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return json.dumps([digests, _settings(session)])


def _save_session(session: Message, requests: Sequence[str], folder: Path) -> dict[str, Any]:
    # Requests are other people's data.
    folder.chmod(0o700)
    model = Path(session["model"])
    shutil.move(model.parent, folder / "model")
    (folder / "requests").mkdir()
    for number, path in enumerate(requests):
        shutil.move(path, folder / "requests" / f"{number:05}.npz")
    files = {"model": f"{folder.name}/model/{model.name}", "samples": f"{folder.name}/requests/*.npz"}
    return files | _settings(session)
