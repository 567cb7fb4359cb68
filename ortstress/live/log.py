"""The old home of report.log."""

from ortstress.report.log import EventLog as EventLog
