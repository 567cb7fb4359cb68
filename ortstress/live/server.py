"""The old way to campaign.attached.AttachedRun.serving."""

from pathlib import Path

from ortstress.live.addresses import ADDRESS_FILE
from ortstress.live.diagnostics import Diagnostics
from ortstress.live.hub import Hub


class AttachServer:
    def __init__(self, hub: Hub, diagnostics: Diagnostics, out: Path) -> None:
        diagnostics._address_file = out / ADDRESS_FILE
        self.serving = diagnostics.serving
