"""The old name of campaign.attached.AttachedRun."""

from pathlib import Path

from ortstress.campaign.attached import AttachedRun
from ortstress.campaign.tally import Tally
from ortstress.live.hub import Hub


class Diagnostics(AttachedRun):
    def __init__(self, hub: Hub, tally: Tally | None = None) -> None:
        super().__init__(hub, Path())
