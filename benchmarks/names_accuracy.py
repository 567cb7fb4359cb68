"""How often a guessed name is right: strips a build of ORT that has symbols, and compares.

python benchmarks/names_accuracy.py LIBRARY.so      (conda-forge's builds keep their symbols)
"""

import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from ortstress.explain.names import locate
from ortstress.explain.names.binary import Binary
from ortstress.explain.names.guesses import make_guesses
from ortstress.explain.names.spelling import LAMBDA


def is_right(guess: str, truth: str) -> bool:
    """A guess may lack its class or namespace. `{virtual N}` claims only the class."""
    owner, is_virtual, _ = guess.partition("::{virtual")
    if is_virtual:
        return truth.rpartition("::")[0] == owner
    if LAMBDA in guess:
        return LAMBDA in truth and guess.partition(LAMBDA)[0] == truth.partition(LAMBDA)[0]
    return truth == guess or truth.endswith(f"::{guess}")


def main(library: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        stripped = Path(folder) / library.name
        subprocess.run(["strip", "-o", stripped, library], check=True)
        began = time.process_time()
        binary = Binary(stripped)
        guesses = make_guesses(binary)
    print(f"indexed in {time.process_time() - began:.1f} s of CPU time")
    functions = {start: size for start, size in binary.sizes.items() if start not in binary.owners}
    counts, code = Counter(), Counter()
    for start, size in functions.items():
        truth = locate(library, start + 1, returned_to=True)
        if truth.is_guess or not truth.function:
            continue
        if start not in guesses:
            verdict = "unnamed"
        else:
            verdict = "right" if any(is_right(name, truth.function) for name in guesses[start].names) else "wrong"
        counts[verdict] += 1
        code[verdict] += size
    if not counts["right"]:
        sys.exit(f"{library} has no symbols to compare with.")
    for unit, tally in (("functions", counts), ("bytes of code", code)):
        named = tally["right"] + tally["wrong"]
        print(f"{tally.total():,} {unit}: {named / tally.total():.0%} named, {tally['right'] / named:.1%} right")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
