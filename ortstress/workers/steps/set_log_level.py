"""Sets the level of ORT's default logger."""

from ortstress.model.contract import always_promised
from ortstress.model.history import Call
from ortstress.model.plan import LOG_LEVELS
from ortstress.model.steps import SetLogLevel
from ortstress.workers.actor import Actor

REPRO = {"python": 'ort.set_default_logger_severity("viwef".index(settings.get("level", "v")[0]))'}
breach = always_promised


def perform(actor: Actor, action: SetLogLevel, call: Call) -> None:
    actor.context.driver.set_log_level(LOG_LEVELS.index(action.level))
