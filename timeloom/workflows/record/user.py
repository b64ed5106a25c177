"""Giving up root for good, in favour of a job's owner."""

import ctypes
import os
import pwd

from timeloom.formats.base.errors import RecordError, TimeloomError

_PR_SET_DUMPABLE = 4
_CAPABILITY_VERSION = 0x20080522
_FOLDERS_OF_ROOT = ("CACHE_HOME", "CONFIG_HOME", "DATA_HOME", "STATE_HOME", "RUNTIME_DIR")


def _account(name: str) -> pwd.struct_passwd:
    try:
        try:
            return pwd.getpwnam(name)
        except KeyError:
            return pwd.getpwuid(int(name))
    except (KeyError, ValueError, OverflowError):
        raise TimeloomError(f"there is no user {name!r}. Give --user a name or id that `id` knows.") from None


def _drop_privileges(account: pwd.struct_passwd) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    os.initgroups(account.pw_name, account.pw_gid)
    os.setresgid(*[account.pw_gid] * 3)
    os.setresuid(*[account.pw_uid] * 3)
    # A change of user keeps the inheritable capabilities, and under some securebits all of them.
    if libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    # It also closes our /proc entry, through which the probe finds its memory, and forbids perf events.
    libc.prctl(_PR_SET_DUMPABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def become(name: str) -> None:
    """Take that user's ids, groups and home. Any failure raises: the job must never run as root instead."""
    account = _account(name)
    if set(os.getresuid()) == {account.pw_uid}:
        return
    try:
        _drop_privileges(account)
    except OSError as error:
        raise RecordError(
            f"cannot become {account.pw_name}: {error.strerror}. Run as root, or drop --user."
        ) from None
    os.environ.update(HOME=account.pw_dir, USER=account.pw_name, LOGNAME=account.pw_name)
    os.environ["SHELL"] = account.pw_shell or "/bin/sh"
    for folder in _FOLDERS_OF_ROOT:
        value = os.environ.get(f"XDG_{folder}")
        if value and not os.access(value, os.W_OK):
            del os.environ[f"XDG_{folder}"]
