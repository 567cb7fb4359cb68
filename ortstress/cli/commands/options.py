"""Options that several commands take. A metavar keeps Python's type names out of `--help`."""

from pathlib import Path
from typing import Annotated

from typer import Option

Ort = Annotated[str | None, Option(metavar="VERSION", help="Test this ORT release, from a cached environment.")]
Python = Annotated[str | None, Option(metavar="PATH", help="Test the ORT of this interpreter or venv.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="Where to write. Default: a new folder under reports/.")]
Budget = Annotated[
    str | None, Option(metavar="TIME", help="How long to take, as in 20s or 5m. Default: until its plan is done.")
]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a scenario value.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]

Samples = Annotated[
    list[str] | None,
    Option("--samples", metavar="PATH", help="Real inputs: .npz or .npy files, folders of samples, or a glob."),
]
Provider = Annotated[
    str | None,
    Option(metavar="NAME", help="cpu, cuda, webgpu, qnn, openvino, or a plugin's package or library."),
]
Strategy = Annotated[str | None, Option(metavar="NAME", help="auto, stress (free threads) or explore (schedules).")]
Seed = Annotated[str | None, Option(metavar="N", help="Seed for inputs and the search.")]
Strict = Annotated[bool, Option("--strict", help="Fail on known findings too.")]
FailOnGaps = Annotated[bool, Option("--fail-on-gaps", help="Exit 3 if a pass has gaps.")]
Jobs = Annotated[int, Option("-j", "--jobs", min=1, max=256, metavar="N", help="Local workers.")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="Search on this Dask scheduler.")]
Private = Annotated[bool, Option("--private", help="Leave your models, inputs, traces and code out of cases.")]
IncludeData = Annotated[
    bool, Option("--include-data", help="Copy into cases the files that your code read. They may hold secrets.")
]
LogLevel = Annotated[str, Option(metavar="LEVEL", help="For log.jsonl; verbose lists every trial.")]
Lttng = Annotated[bool, Option("--lttng", help="Also give events to LTTng, as the provider ortstress.")]

AllowNative = Annotated[
    bool, Option("--allow-native", help="Load the native libraries, or run the command, that the case names.")
]
AllowCode = Annotated[bool, Option("--allow-code", help="Run the Python code that the case holds.")]
AllowUnsafe = Annotated[
    bool, Option("--allow-unsafe", help="Use the case's paths, links and ORT keys that may reach outside its folder.")
]
