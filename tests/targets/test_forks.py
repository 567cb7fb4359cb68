"""Each trial starts afresh, although the worker has loaded what the code needs."""

import psutil
from support.code import calling, with_wrappers, written
from support.lab import kinds, schedule

LIBRARY = """
    import os

    with open("imports", "a") as file:
        file.write("x")
    mode, uses = os.environ["LIBRARY_MODE"], []
"""
SERVICE = """
    import os, sys

    sys.path.append("site-packages")
    os.environ["LIBRARY_MODE"] = "fast"
    import library

    def predict(value):
        library.uses.append(value)
        assert len(library.uses) <= 6
        return library.mode
"""


def run_five(lab, subject):
    return [kinds(lab.run(subject, schedule=schedule([0, 1]))) for _ in range(5)]


def test_a_library_is_imported_once_as_the_code_would_and_keeps_no_state(lab, tmp_path):
    written(tmp_path, LIBRARY, "site-packages/library.py")
    subject = lab.prepare(calling(written(tmp_path, SERVICE), None, control=["library"]))
    assert run_five(lab, subject) == [[]] * 5 and subject.inventory.gaps == []
    assert (tmp_path / "imports").read_text() == "xx"  # by the first fork, and by the worker


def test_a_library_that_starts_a_thread_at_import_has_it_in_every_trial(lab, tmp_path):
    library = """
        import concurrent.futures

        pool = concurrent.futures.ThreadPoolExecutor(1)
        pool.submit(int).result()
    """
    written(tmp_path, library, "site-packages/library.py")
    source = "import sys\nsys.path.append('site-packages')\nimport library\n"
    source += "def predict(value): return library.pool.submit(abs, value).result()"
    assert run_five(lab, lab.prepare(calling(written(tmp_path, source), None))) == [[]] * 5


def test_a_session_of_the_set_up_is_created_once_and_only_for_its_own_options(lab, tmp_path):
    source = """
        import os, onnxruntime as ort

        def make():
            options = ort.SessionOptions()
            options.add_session_config_entry("size", str(os.path.getsize("size")))
            return ort.InferenceSession("double.onnx", options)

        def predict(session, value):
            assert session.get_session_options().get_session_config_entry("size") == str(os.path.getsize("size"))
            with open("prebuilt", "w") as file:
                print(hasattr(session, "_ortstress_options"), file=file)
    """
    (tmp_path / "size").write_text("x")
    subject = lab.prepare(calling(written(with_wrappers(tmp_path), source), "make"))
    for size, is_prebuilt in (("x", True), ("xx", False)):
        (tmp_path / "size").write_text(size)
        assert kinds(lab.run(subject, schedule=schedule([0, 1]))) == []
        assert (tmp_path / "prebuilt").read_text() == f"{is_prebuilt}\n"


def test_a_trial_leaves_no_process_and_no_temporary_file(new_lab, tmp_path):
    source = """
        import subprocess, tempfile

        def make():
            child, folder = subprocess.Popen(["sleep", "600"]), tempfile.mkdtemp()
            with open("made", "a") as file:
                print(child.pid, folder, file=file)

        def predict(state, value):
            return value
    """
    lab = new_lab()
    run_five(lab, lab.prepare(calling(written(tmp_path, source), "make")))
    # The last one's are removed before the next trial, or with the worker.
    *earlier, _ = (line.split() for line in (tmp_path / "made").read_text().splitlines())
    assert [pid for pid, folder in earlier if psutil.pid_exists(int(pid)) or (tmp_path / folder).exists()] == []


def test_a_race_on_the_first_run_of_a_session_from_the_set_up_is_found(lab, tmp_path, racy):
    session = racy.session("LazyTable", False, nodes=2)
    source = f"""
        import numpy as np, onnxruntime as ort

        def make():
            options = ort.SessionOptions()
            options.intra_op_num_threads = 1
            options.register_custom_ops_library({session["custom_ops"][0]!r})
            return ort.InferenceSession({session["model"]!r}, options)

        def predict(session, value):
            return session.run(None, dict(x=np.full((2, 16), value, "f")))
    """
    assert lab.hunt(lab.prepare(calling(written(tmp_path, source), "make")), "wrong_output", strategy="audit")
