"""The audit hands out blocks of its own heap, so it must see each come back, whichever allocator is loaded."""

import ctypes.util
import subprocess

import pytest
from support.code import calling, written
from support.lab import scenario, unavailable

from ortstress.search.portfolio import Portfolio, make_searchers

EVERY_FORM = """
    #include <new>
    using std::nothrow;
    const std::align_val_t wide{64};
    static void* volatile last;

    #define FORMS(NEW, DELETE)                                \\
      DELETE(last = NEW(24));                                 \\
      DELETE(last = NEW(24), std::size_t{24});                \\
      DELETE(last = NEW(24, nothrow), nothrow);               \\
      DELETE(last = NEW(24, wide), wide);                     \\
      DELETE(last = NEW(24, wide), std::size_t{24}, wide);    \\
      DELETE(last = NEW(24, wide, nothrow), wide, nothrow);

    extern "C" int churn() {
      FORMS(operator new, operator delete)
      FORMS(operator new[], operator delete[])
      return 1;
    }
"""


@pytest.fixture
def tcmalloc(monkeypatch):
    library = ctypes.util.find_library("tcmalloc_minimal")
    if library is None:
        unavailable("tcmalloc is missing: apt-get install libtcmalloc-minimal4")
    monkeypatch.setenv("LD_PRELOAD", library)


def audited(lab, data):
    portfolio = Portfolio(make_searchers([lab.prepare(data)], "audit", 1, None))
    outcomes = [outcome for _, outcome in portfolio.outcomes(lab.runner.run_some)]
    assert not any(outcome.history.death or outcome.symptoms for outcome in outcomes)
    assert (portfolio.explored.audit_problem, portfolio.explored.audits_finished) == ("", {""})
    return portfolio.explored


def test_a_correct_model_is_audited_under_tcmalloc(new_lab, tcmalloc):
    writes = audited(new_lab(), scenario(["run"], ["create_session"])).writes.values()
    assert writes and all(write.raced for write in writes)


def test_a_race_is_found_by_its_write_under_tcmalloc(new_lab, racy, tcmalloc):
    lab = new_lab()
    subject = lab.prepare(scenario(["run"], ["run"], **racy.session("ScratchMember", nodes=8)))
    assert lab.hunt(subject, trials=50, strategy="audit").trial.target.op_type == "ScratchMember"


def test_every_form_of_delete_takes_back_what_new_gave(new_lab, tcmalloc, tmp_path):
    compiler = ["c++", "-std=c++17", "-fsized-deallocation", "-shared", "-fPIC", "-xc++", "-"]
    subprocess.run([*compiler, "-o", tmp_path / "libforms.so"], input=EVERY_FORM, text=True, check=True)
    file = written(tmp_path, 'import ctypes\nchurn = ctypes.CDLL("./libforms.so").churn')
    explored = audited(new_lab(), calling(file, None, [{"call": "churn"}], [{"call": "churn"}]))
    assert any("libforms" in where for where in explored.writes)
