import subprocess
from pathlib import Path

import pytest

from ortstress.explain.names import locate
from ortstress.explain.names.binary import Binary, build_id
from ortstress.explain.names.guesses import guesses_for

SOURCE = Path(__file__).with_name("kernels.cc")


class Built:
    def __init__(self, folder):
        self.debug, self.symbols, self.stripped = (folder / f"{name}.so" for name in ("debug", "symbols", "stripped"))
        flags = ["-O2", "-g", "-shared", "-fPIC", "-fvisibility=hidden", "-Wl,--build-id"]
        subprocess.run(["c++", *flags, SOURCE, "-o", self.debug], check=True)
        subprocess.run(["strip", "--strip-debug", "-o", self.symbols, self.debug], check=True)
        subprocess.run(["strip", "-o", self.stripped, self.debug], check=True)
        self._listing = subprocess.check_output(["nm", "-C", "--defined-only", self.debug], text=True).splitlines()

    def address(self, name):
        return next(int(line.split()[0], 16) for line in self._listing if name in line and ".cold" not in line)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return Built(tmp_path_factory.mktemp("names"))


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ORTSTRESS_CACHE", str(tmp_path))


def test_debug_information_gives_the_function_and_its_line(built):
    line = next(number for number, text in enumerate(SOURCE.read_text().splitlines(), 1) if "int Caller" in text)
    offset = built.address("shop::Caller")
    assert str(locate(built.debug, offset)) == f"shop::Caller, kernels.cc:{line} [debug+{offset:#x}]"


def test_a_symbol_is_no_guess(built):
    place = locate(built.symbols, built.address("shop::Silent::Compute"))
    assert (place.function, place.is_guess) == ("shop::Silent::Compute", False)


def test_a_stripped_function_is_guessed_from_its_check_and_keeps_its_offset(built):
    offset = built.address("shop::Validate")
    text = str(locate(built.stripped, offset))
    assert text.startswith("shop::Validate (guess), kernels.cc")
    assert text.endswith(f"[stripped+{offset:#x}]")


def test_a_silent_method_takes_its_class_from_the_vtable_and_its_name_from_another_override(built):
    assert locate(built.stripped, built.address("shop::Silent::Compute")).function == "shop::Silent::Compute"


@pytest.mark.parametrize("build", ["symbols", "stripped"])
def test_a_lambda_is_named_after_the_function_around_it(built, build):
    assert locate(getattr(built, build), built.address("::_M_invoke")).function == "shop::Split::{lambda}"


def test_a_nameless_function_gets_a_landmark_and_no_neighbours_name(built):
    place = locate(built.stripped, built.address("shop::Caller"))
    assert (place.function, place.landmark) == ("", "before a call to shop::Validate")


def test_a_library_that_is_gone_or_damaged_gives_the_bare_offset(tmp_path):
    (tmp_path / "damaged.so").write_text("not a library")
    assert [str(locate(tmp_path / name, 0x10)) for name in ("gone.so.1", "damaged.so")] == ["gone+0x10", "damaged+0x10"]


def test_guesses_are_cached_by_build_id(built, tmp_path):
    first = guesses_for(built.stripped, Binary(built.stripped))
    assert first == guesses_for(built.stripped, binary=None)
    assert [path.name.split("-")[0] for path in (tmp_path / "names").iterdir()] == [build_id(built.debug)]
