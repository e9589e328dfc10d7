import subprocess

import pytest

from lab import released


def test_a_clone_without_the_release_is_told_how_to_get_it(tmp_path, monkeypatch):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    monkeypatch.setattr(released, "ROOT", tmp_path)
    monkeypatch.setattr(released, "TREE", tmp_path / "tree")
    with pytest.raises(SystemExit, match="git fetch --unshallow"):
        released.unpack()
    assert not released.TREE.exists()
