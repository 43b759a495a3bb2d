"""Saving where a folder cannot be synced."""

import errno
import os
import stat

import pytest

from streamdml import Metric

pytestmark = pytest.mark.skipif(os.name != "posix", reason="only POSIX syncs folders")
METRIC = Metric([[1, 2]])


def fail_sync(monkeypatch, name, is_kind):
    def fsync(descriptor):
        if is_kind(os.fstat(descriptor).st_mode):
            raise OSError(getattr(errno, name), name)

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize("name", ["EINVAL", "ENOTSUP", "EOPNOTSUPP", "ENOSYS", "EBADF"])
def test_a_file_system_that_syncs_no_folder_is_saved_to(monkeypatch, tmp_path, name):
    fail_sync(monkeypatch, name, stat.S_ISDIR)
    METRIC.save(tmp_path / "metric")
    assert Metric.load(tmp_path / "metric") == METRIC


def test_a_folder_that_cannot_be_read_is_saved_to(monkeypatch, tmp_path):
    def refuse(path, *_):
        raise PermissionError(errno.EACCES, "Permission denied", path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", refuse)
        METRIC.save(tmp_path / "metric")
    assert Metric.load(tmp_path / "metric") == METRIC


@pytest.mark.parametrize(
    ("name", "is_kind"),
    [*((name, stat.S_ISDIR) for name in ("EIO", "ENOSPC", "EROFS")), ("EINVAL", stat.S_ISREG)],
)
def test_a_real_fault_is_raised(monkeypatch, tmp_path, name, is_kind):
    fail_sync(monkeypatch, name, is_kind)
    with pytest.raises(OSError, match=name):
        METRIC.save(tmp_path / "metric")
