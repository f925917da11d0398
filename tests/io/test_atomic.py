import errno
import os

import pytest

from persuade import PersuadeError
from persuade.io.atomic import atomic_output


def write(path, text="new", **options):
    with atomic_output(path, **options) as draft:
        draft.write_text(text)


@pytest.fixture
def earlier(tmp_path):
    path = tmp_path / "earlier.txt"
    path.write_text("old")
    return path


def test_a_new_file_has_the_usual_permissions(tmp_path, earlier):
    write(tmp_path / "new.txt")
    assert (tmp_path / "new.txt").stat().st_mode == earlier.stat().st_mode


def test_a_replaced_file_keeps_its_permissions_and_its_links(tmp_path, earlier):
    earlier.chmod(0o600)
    link = tmp_path / "link"
    link.symlink_to(earlier)
    write(link)
    assert link.is_symlink()
    assert (earlier.read_text(), earlier.stat().st_mode & 0o777) == ("new", 0o600)


@pytest.mark.parametrize(
    ("failure", "seen"),
    [
        (KeyboardInterrupt(), KeyboardInterrupt),
        (ZeroDivisionError(), ZeroDivisionError),
        (OSError(errno.ENOSPC, "No space left on device"), PersuadeError),
    ],
)
def test_a_failure_leaves_only_the_earlier_file(tmp_path, earlier, failure, seen):
    def fail_halfway():
        with atomic_output(earlier) as draft:
            draft.write_text("half")
            raise failure

    with pytest.raises(seen):
        fail_halfway()
    assert list(tmp_path.iterdir()) == [earlier]
    assert earlier.read_text() == "old"


@pytest.mark.parametrize("link", [os.symlink, os.link, None])
def test_an_input_is_never_written_over(tmp_path, earlier, link):
    alias = tmp_path / "alias" if link else tmp_path / ".." / tmp_path.name / earlier.name
    if link:
        link(earlier, alias)
    for output, source in [(alias, earlier), (earlier, alias)]:
        with pytest.raises(PersuadeError, match="it is the input"):
            write(output, inputs=[tmp_path / "absent", source])
    assert earlier.read_text() == "old"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent/out.txt", "there is no folder"),
        ("earlier.txt/out.txt", "there is no folder"),
        (".", "names a folder"),
        ("absent/", "names a folder"),
        ("x" * 300, "too long"),
    ],
)
def test_paths_that_cannot_be_written(tmp_path, earlier, name, message):
    with pytest.raises(PersuadeError, match=message):
        write(f"{tmp_path}/{name}")
    assert list(tmp_path.iterdir()) == [earlier]


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(PersuadeError, match="not a regular file"):
        write(tmp_path / "pipe")
