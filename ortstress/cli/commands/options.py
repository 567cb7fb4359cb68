"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Option

Ort = Annotated[str | None, Option(metavar="VERSION", help="Test this ORT release, from a cached environment.")]
Python = Annotated[str | None, Option(metavar="PATH", help="Test the ORT of this interpreter or venv.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="Where to write. Default: a new folder under reports/.")]
Budget = Annotated[str | None, Option(metavar="TIME", help="How long to search, as in 20s or 5m.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a scenario value.")]
AllowNative = Annotated[bool, Option("--allow-native", help="Load the native libraries that the case names.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
