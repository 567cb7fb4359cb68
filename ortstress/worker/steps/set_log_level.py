"""Sets the level of ORT's default logger."""

from ortstress.data.contract import always_promised
from ortstress.data.history import Call
from ortstress.data.plan import LOG_LEVELS
from ortstress.data.steps import SetLogLevel
from ortstress.worker.actor import Actor

REPRO = {"python": 'ort.set_default_logger_severity("viwef".index(settings.get("level", "v")[0]))'}
breach = always_promised


def perform(actor: Actor, action: SetLogLevel, call: Call) -> None:
    actor.context.driver.set_log_level(LOG_LEVELS.index(action.level))
