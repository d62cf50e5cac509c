import pytest

from livetrack.errors import StorageError
from livetrack.store.files import create_dated_directory, find_unused_path


def test_find_unused_path_skips_existing_paths_without_creating_any(tmp_path):
    (tmp_path / "run-2").touch()
    path = find_unused_path(lambda count: tmp_path / f"run-{count}", first_number=2)
    assert (path.name, path.exists()) == ("run-3", False)


def test_create_dated_directory_never_reuses_directory(tmp_path):
    directories = {create_dated_directory(tmp_path / "runs") for _ in range(3)}
    assert len(directories) == 3
    assert directories == set((tmp_path / "runs").iterdir())


def test_create_dated_directory_fails_when_parent_is_file(tmp_path):
    (tmp_path / "runs").touch()
    with pytest.raises(StorageError, match="Cannot write"):
        create_dated_directory(tmp_path / "runs")
