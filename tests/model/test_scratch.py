import tempfile

import pytest

from ortstress.model.scratch import remove_scratch_folders, scratch_folder, scratch_until_whole


@pytest.fixture
def case(tmp_path, monkeypatch):
    for name in ("tmp", "case"):
        (tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path / "case"


def test_a_folder_that_is_cut_short_is_removed_and_its_writer_is_told(case):
    with pytest.raises(FileNotFoundError), scratch_until_whole(case):
        remove_scratch_folders()
    assert not case.exists() and list((case.parent / "tmp").iterdir()) == []


def test_a_whole_folder_stays_and_so_does_another_commands_scratch(case):
    others = case.parent / "tmp/ortstress-0-other"
    others.mkdir()
    with scratch_until_whole(case):
        pass
    with scratch_folder():
        remove_scratch_folders()
        assert case.exists() and list(others.parent.iterdir()) == [others]
