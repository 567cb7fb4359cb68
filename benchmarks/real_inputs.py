"""Verdicts on published packages and models, with default settings.

It needs `pip install rapidocr==3.10.0 piper-tts fastembed magika`, and downloads MiniLM and a Piper voice.
Its arguments are the names of what to try, the paths of more models, and options for `ortstress run`.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from common import ORTSTRESS, header, minilm, row

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# By package: its set-up, the function that two threads call, and the argument of each.
PACKAGES = {
    "rapidocr": ("ocr", "read_text", [0.5, 1.5]),
    "piper": ("voice", "speak", ["Hi.", "Good day."]),
    "fastembed": ("embedder", "embed", ["a cat", "two dogs in a park"]),
    "magika": ("identifier", "identify", ["def f(x):\n    return x\n", "<p>Hello, <b>you</b></p>\n"]),
}


def download(folder):
    """Returns the variables that tell the packages where their models are."""
    from huggingface_hub import hf_hub_download

    hf_hub_download("rhasspy/piper-voices", f"{VOICE}.json")
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"):
        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), folder)
    shutil.copy(minilm(), folder)
    return {"PIPER_VOICE": hf_hub_download("rhasspy/piper-voices", VOICE), "MINILM_FOLDER": str(folder)}


def scenario_for(package, folder):
    setup, function, arguments = PACKAGES[package]
    code = {"file": str(Path(__file__).resolve().parent / "real/packages.py"), "setup": setup}
    actors = {
        f"caller {n}": {"steps": [{"call": {"function": function, "args": [a]}}]} for n, a in enumerate(arguments)
    }
    path = folder / f"{package}.yaml"
    path.write_text(json.dumps({"code": code, "actors": actors, "search": {"stop_at": ["wrong_output"]}}))
    return path


def try_one(name, path, folder, options):
    out = folder / f"out-{Path(name).stem}"
    done = subprocess.run([*ORTSTRESS, "run", str(path), f"--out={out}", *options], capture_output=True, text=True)
    print(done.stdout + done.stderr, file=sys.stderr)
    report = json.loads((out / "report.json").read_text())
    found = [f"{each['kind']} {(each.get('shared') or {}).get('name', '')}".strip() for each in report["findings"]]
    gaps = [f"gap: {gap['kind']}" for gap in report["gaps"]]
    size = f"{report['trials']:,} trials in {report['seconds']:.0f} s"
    row(Path(name).name, report["verdict"], "", "; ".join([size, *found, *gaps]))


def real_inputs(arguments):
    options = [each for each in arguments if each.startswith("-")]
    names = [each for each in arguments if each not in options] or [*PACKAGES, "voice"]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        os.environ.update(download(folder))
        for name in names:
            path = scenario_for(name, folder) if name in PACKAGES else name
            try_one(name, os.environ["PIPER_VOICE"] if name == "voice" else path, folder, options)


if __name__ == "__main__":
    header()
    real_inputs(sys.argv[1:])
