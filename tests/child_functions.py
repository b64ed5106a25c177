"""Functions to run in a `Child`, which must be able to import them."""

import signal


def echo(parent, result):
    while (request := parent.receive()) is not None:
        print("noise", flush=True)
        parent.send(request)
    return result


def fail(parent, error):
    raise error


def sleep(parent):
    signal.pause()
