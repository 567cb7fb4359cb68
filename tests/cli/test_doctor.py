import subprocess

from support.lab import COMMAND


def test_doctor_tries_things_out(cli):
    text = subprocess.check_output([*COMMAND, "doctor"], text=True)
    assert "ok  scheduler" in text and "ok  C API" in text and "  CUDA graphs" in text
