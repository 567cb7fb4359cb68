"""The examples at the foot of `--help`."""

import textwrap

from ortstress.scenario.catalog import bundled_scenarios


def _block(title: str, text: str) -> str:
    """After `\\b`, click leaves a paragraph's lines as they are."""
    return f"\b\n{title}:\n{textwrap.indent(textwrap.dedent(text).strip(), '  ')}\n\n"


_BUNDLED = _block("Bundled scenarios", textwrap.fill(", ".join(bundled_scenarios()), 74, break_on_hyphens=False))
_EXIT_STATUS = "Exit status: 0 a pass, 1 a finding, 2 bad input, 3 inconclusive or cannot run here."
_FIRST_STEPS = """
    ortstress run model.onnx        stress a model; no scenario is needed
    ortstress run race              watch it find a known race in ORT
    ortstress replay CASE           run a finding again
    ortstress doctor                see what works on this machine
"""
_RUN = """
    ortstress run model.onnx
    ortstress run model.onnx --samples 'requests/*.npz' --fail-on-gaps
    ortstress run scenario.yaml --budget 5m -j 4
    ortstress run race --ort 1.20.1 --set sessions.main.guard=drain
"""
_EXEC = """
    ortstress exec -- ./server_test
    ortstress exec --budget 2m -j 4 -- node app.js
"""
_REPLAY = """
    ortstress replay reports/NAME/cases/crash-1
    ortstress replay reports/NAME/cases/crash-1 --ort latest --times 100
"""
_BISECT = "ortstress bisect known/async-input-freed --bad 1.20.1 --good 1.32.0"
_SWEEP = """
    ortstress sweep                 the operator corpus
    ortstress sweep models/ -j 4    every model in a folder
"""
_ATTACH = """
    ortstress attach                                    list what can be reached
    ortstress attach PID --window detailed --out DIR    see which nodes are slow
    ortstress attach PID --record 20                    save requests, with a scenario
"""
_COMPARE = "ortstress compare model.onnx --ort 1.20.1 --ort latest"

OVERVIEW = _block("Examples", _FIRST_STEPS) + _BUNDLED + _EXIT_STATUS
# By the command's name.
EXAMPLES = {
    "run": _block("Examples", _RUN) + _BUNDLED + _EXIT_STATUS,
    "exec": _block("Examples", _EXEC) + _EXIT_STATUS,
    "replay": _block("Examples", _REPLAY),
    "bisect": _block("Example", _BISECT),
    "sweep": _block("Examples", _SWEEP),
    "compare": _block("Example", _COMPARE),
    "attach": _block("Examples", _ATTACH),
    "trace": _block("Example", "ortstress trace before.json after.json.gz"),
    "wrap": _block("Example", "ortstress wrap -- python server.py"),
}
