"""`run MODULE:APP` with no request: writes a scenario to start from, and sends nothing."""

import json
import os
import subprocess
from pathlib import Path
from typing import NoReturn

from ortstress.errors import BadInput
from ortstress.model.files import write_new
from ortstress.model.scratch import scratch_folder
from ortstress.scenario.apps import requests_in, scenario_for
from ortstress.scenario.sources import to_yaml
from ortstress.text import file_name

_SCRIPT = Path(__file__).parents[1] / "workers" / "openapi.py"
_HEAD = "# Made from the app's OpenAPI document, with made-up values. These requests will really be sent, many times:\n"
_HEAD += "# remove those that must not be, and give the others real values.\n"
_EXAMPLE = 'Give each with --request, as in --request \'POST /embed {"text": "a"}\'.'


def write_starter(python: str, module: str, name: str) -> NoReturn:
    with scratch_folder() as scratch:
        target = Path(scratch, "openapi.json")
        command = [python, "-B", "-P", str(_SCRIPT), module, name, str(target)]
        environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment, check=False)
        if done.returncode:
            raise BadInput(f"{module}:{name} does not load: {done.stderr.strip().rpartition(chr(10))[2]}")
        requests = requests_in(json.loads(target.read_bytes())) if target.exists() else []
    if not requests:
        raise BadInput(f"no request was given, and {module}:{name} has no OpenAPI document that lists any. {_EXAMPLE}")
    scenario = scenario_for(module, name, requests)
    del scenario["code"]["folder"]
    path = write_new(Path(), file_name(f"{module}-scenario"), ".yaml", _HEAD + to_yaml(scenario))
    raise BadInput(f"no request was given, so none was sent. {path} now lists the app's requests: edit it, and run it.")
