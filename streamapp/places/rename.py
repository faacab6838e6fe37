"""A rename that never overwrites, which the standard library lacks."""

import ctypes
import errno
import os

AT_FDCWD = -100
RENAME_NOREPLACE = 1
UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EPERM}

renameat2 = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)


def rename_new(source: str, target: str, *, via: str = "") -> None:
    """Raises `FileNotFoundError` if `source` is gone, else `FileExistsError` if `target` is taken.

    Where this takes two steps, a crash can leave both names. With `via` it leaves that name in place of
    `source`, so that a second call cannot make `target` again after someone has collected it.
    """
    if renameat2:
        if "\0" in source + target:  # C would cut the name short there
            raise ValueError("embedded null byte")
        if renameat2(AT_FDCWD, os.fsencode(source), AT_FDCWD, os.fsencode(target), RENAME_NOREPLACE) == 0:
            return
        code = ctypes.get_errno()
        if code not in UNSUPPORTED:
            raise OSError(code, os.strerror(code), target)
    if via:
        os.rename(source, via)
    try:
        linked = _link_or_rename(via or source, target)
    except OSError:
        if via:
            os.rename(via, source)
        raise
    if linked:
        os.unlink(via or source)


def _link_or_rename(source: str, target: str) -> bool:
    """For NFS and macOS: a hard link refuses a taken name just as atomically. True if it made a link."""
    try:
        os.link(source, target)
    except FileExistsError:
        if not os.path.samestat(os.lstat(source), os.lstat(target)):  # else a crash came after the link
            raise
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise
        # The file system has no links, or Linux allows none to another user's file: look first.
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), target) from None
        os.rename(source, target)
        return False
    return True
