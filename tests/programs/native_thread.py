"""A thread that C code started calls into Python, while the first thread waits in C."""

import ctypes


def leaf():
    return sum(range(20000))


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
def on_start(_):
    for _ in range(100):
        leaf()


libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
libc.pthread_create(ctypes.byref(thread), None, on_start, None)
libc.pthread_join(thread, None)
