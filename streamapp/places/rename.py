"""A rename that never overwrites, which the standard library lacks."""

import ctypes
import errno
import os

AT_FDCWD = -100
RENAME_NOREPLACE = 1
UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EPERM}

renameat2 = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)


def rename_new(source: str, target: str) -> None:
    """Raises `FileNotFoundError` if `source` is gone, else `FileExistsError` if `target` is taken."""
    if renameat2:
        if "\0" in source + target:  # C would cut the name short there
            raise ValueError("embedded null byte")
        if renameat2(AT_FDCWD, os.fsencode(source), AT_FDCWD, os.fsencode(target), RENAME_NOREPLACE) == 0:
            return
        code = ctypes.get_errno()
        if code not in UNSUPPORTED:
            raise OSError(code, os.strerror(code), target)
    # NFS and macOS: a hard link refuses a taken name just as atomically.
    try:
        os.link(source, target)
    except FileExistsError:
        if not os.path.samestat(os.lstat(source), os.lstat(target)):  # else a crash came after the link
            raise
    os.unlink(source)
