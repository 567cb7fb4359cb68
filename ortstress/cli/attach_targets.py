"""Finds the processes that `attach` can reach."""

import contextlib
import json
import os
import shlex
from pathlib import Path

import psutil

from ortstress.errors import BadInput, CannotRun
from ortstress.live.addresses import ADDRESS_FILE, known_pids, socket_of
from ortstress.live.client import Attachment, RunEnded, Unreachable
from ortstress.live.target import Message
from ortstress.report.tables import add_row, make_console, plain_table

# A process that is silent for this long is listed without its sessions.
_ANSWER_SECONDS = 1.0
# Of a command line, in the table.
_SHOWN_CHARACTERS = 60
_HOW_TO_WRAP = "Start a program with `ortstress wrap -- COMMAND`. It can be reached once it has created a session."


def find_targets(target: str) -> list[Path | int]:
    """A process stands for its descendants too, as a server does for its workers."""
    if not target.isdecimal() or Path(target, ADDRESS_FILE).exists():
        return [Path(target)]
    try:
        process = psutil.Process(int(target))
        family = {process.pid, *(child.pid for child in process.children(recursive=True))}
        is_ours = process.uids().effective == os.geteuid()
    except (psutil.Error, OverflowError) as error:
        raise BadInput(f"there is no process {target}. `ortstress attach` lists what can be reached.") from error
    found: list[Path | int] = [pid for pid in known_pids() if pid in family and _is_listening(pid)]
    if found:
        return found
    if not is_ours:
        raise CannotRun(f"process {target} belongs to another user, and only its owner can attach.")
    raise CannotRun(f"neither process {target} nor any of its children can be reached. {_HOW_TO_WRAP}")


def _is_listening(pid: int) -> bool:
    try:
        with Attachment(pid, lambda event: None):
            return True
    except Unreachable:
        # A process that was killed could not remove its socket.
        if not psutil.pid_exists(pid):
            socket_of(pid).unlink(missing_ok=True)
        return False


def _describe(pid: int) -> Message | None:
    described: Message = {"pid": pid, "kind": None, "sessions": None}
    try:
        process = psutil.Process(pid)
        described |= {"parent": process.ppid(), "command": process.cmdline()}
        # A spawned worker's own command line says nothing about its program.
        if "--multiprocessing-fork" in described["command"]:
            described["command"] = psutil.Process(process.ppid()).cmdline()
        with Attachment(pid, lambda event: None) as attachment, contextlib.suppress(TimeoutError):
            attachment.send("describe")
            answer = attachment.reply(_ANSWER_SECONDS)
            described |= {"kind": answer["kind"], "sessions": answer["sessions"]}
    except (psutil.Error, Unreachable, RunEnded):
        return None
    return described


def list_targets(as_json: bool) -> None:
    targets = [described for pid in known_pids() if _is_listening(pid) and (described := _describe(pid))]
    if as_json:
        for described in targets:
            print(json.dumps({"event": "target", **described}))
        return
    if not targets:
        print(f"Nothing can be reached. {_HOW_TO_WRAP}")
        return
    table = plain_table("pid", "parent", "kind", "sessions", "command", left=5)
    for each in targets:
        sessions = "does not answer" if each["sessions"] is None else ", ".join(each["sessions"])
        command = shlex.join([*map(os.path.basename, each["command"][:2]), *each["command"][2:]])
        add_row(table, each["pid"], each["parent"], each["kind"] or "", sessions, command[:_SHOWN_CHARACTERS])
    make_console().print(table)
