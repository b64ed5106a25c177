"""Calls a function, a method and a coroutine, and says how often. With an argument, it kills its recorder."""

import posix
import sys
import time


def square(number):
    return number * number


class Table:
    def fill(self, size):
        return list(map(square, range(size)))


class Turn:
    def __await__(self):
        yield


async def serve():
    await Turn()
    return Table().fill(7)


task = serve()
task.send(None)
try:
    task.send(None)
except StopIteration as end:
    squares = Table().fill(5) + end.value
print(f'{{"calls": {{"serve": 1, "Table.fill": 2, "square": {len(squares)}}}}}', flush=True)
if sys.argv[1:]:
    time.sleep(2)
    posix.kill(posix.getppid(), 9)
