"""Validation of the directory that `--out` names."""

import pytest

from thermojax import storage
from thermojax.errors import UserError


def test_missing_or_empty_directory_is_accepted_and_not_modified(tmp_path):
    storage.validate_output_directory(storage.resolve_path(tmp_path / "new"))
    storage.validate_output_directory(storage.resolve_path(tmp_path))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", [".DS_Store", ".lock", "__MACOSX", "@eaDir", "stages"])
def test_only_hidden_and_ignored_entries_are_accepted(tmp_path, name):
    directory = storage.resolve_path(tmp_path)
    (directory / name).touch()
    storage.validate_output_directory(directory, ignored_names={"stages"})
    (directory / "notes.txt").touch()
    with pytest.raises(UserError, match="is not empty"):
        storage.validate_output_directory(directory, ignored_names={"stages"})


def test_file_is_rejected(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="Choose a new --out"):
        storage.validate_output_directory(storage.resolve_path(tmp_path / "file"))
