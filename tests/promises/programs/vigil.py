"""Waits in a task until a flight recorder has dropped its start, makes calls, and kills the recorder."""

import posix
import time


def answer(number):
    return 2 * number


class Turn:
    def __await__(self):
        yield


async def serve(peer):
    await Turn()
    time.sleep(3)
    return sum(map(answer, range(9)))


task = serve("old")
task.send(None)
try:
    task.send(None)
except StopIteration:
    print('{"calls": {"serve": 0, "answer": 9}}', flush=True)
time.sleep(0.3)
posix.kill(posix.getppid(), 9)
