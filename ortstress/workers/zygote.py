"""Imports ORT once and forks a worker whenever the last one has died, so a crash costs no import."""

import contextlib
import importlib
import json
import os
import select
import shutil
import signal
import sys
import warnings
from pathlib import Path
from typing import Any, NoReturn

from ortstress.errors import CannotRun, OrtStressError
from ortstress.model.channel import Channel
from ortstress.model.plan import ProcessPlan
from ortstress.model.wire import revive
from ortstress.workers.refusals import refuse


def main(settings: dict[str, Any]) -> None:
    incoming, outgoing = os.dup(0), os.dup(1)
    # Whatever ORT or a custom operator prints must not reach the channel.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    channel = Channel(incoming, outgoing)
    supervisor = os.getppid()
    try:
        serve = _warm_up(channel, revive(ProcessPlan, settings["process"]), settings)
    except OrtStressError as error:
        refuse(channel, error)
        return
    with contextlib.suppress(BrokenPipeError):
        while (status := _outlive(serve, incoming, outgoing)) is not None:
            channel.send("died", json.dumps(status).encode())
    _end_group(supervisor, settings["scratch"])


def _warm_up(channel: Channel, process: ProcessPlan, settings: dict[str, Any]) -> Any:
    try:
        from ortstress.workers.server import prepare_server

        for module in settings["imports"]:
            importlib.import_module(module)
        return prepare_server(channel, process, Path(settings["folder"]), settings["is_template"])
    except ImportError as error:
        raise CannotRun(f"{sys.executable} cannot import what a worker needs: {error}") from error


def _outlive(serve: Any, incoming: int, outgoing: int) -> int | None:
    """Run one worker and return its exit status, or None once the supervisor has hung up."""
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.signal(signal.SIGCHLD, lambda *arguments: None)
    signal.set_wakeup_fd(wake)
    worker = os.fork()
    if worker == 0:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        serve(Channel(incoming, outgoing))
    poll = select.poll()
    poll.register(woken, select.POLLIN)
    poll.register(incoming, select.POLLHUP)
    try:
        while incoming not in dict(poll.poll()):
            os.read(woken, 64)
            ended, status = os.waitpid(worker, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status)
        os.kill(worker, signal.SIGKILL)
        os.waitpid(worker, 0)
        return None
    finally:
        signal.set_wakeup_fd(-1)
        os.close(woken)
        os.close(wake)


def _end_group(supervisor: int, scratch: str) -> NoReturn:
    # A dying process closes its pipes a moment before its children are told.
    for _ in range(20):
        if os.getppid() != supervisor:
            shutil.rmtree(scratch, ignore_errors=True)
            break
        select.select([], [], [], 0.01)
    os.killpg(0, signal.SIGKILL)
    os._exit(1)
