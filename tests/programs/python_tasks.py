"""Calls that are suspended. Usage: python_tasks.py CASE

It prints JSON: for each name, the ns that its calls took by the program's own clock.
"""

import asyncio
import collections
import contextlib
import json
import random
import sys
import threading
import time

from timeloom import region

TOOK = collections.defaultdict(list)


class timed:
    def __init__(self, name):
        self.name = name

    def __enter__(self):
        self.start = time.monotonic_ns()

    def __exit__(self, *_):
        TOOK[self.name].append(time.monotonic_ns() - self.start)


async def nap(seconds):
    with timed("nap"):
        await asyncio.sleep(seconds)


async def cancelled():
    async def catches():
        with timed("catches"), contextlib.suppress(asyncio.CancelledError):
            await nap(60)

    async def passes_on():
        with timed("passes_on"):
            await nap(60)

    async def lingers():
        with timed("lingers"):
            try:
                await nap(60)
            except asyncio.CancelledError:
                await nap(0.02)

    async def outer(inner):
        with region("held"), timed("held"), timed("outer"):
            await inner()
            await nap(0.02)

    tasks = [asyncio.create_task(outer(inner)) for inner in (catches, passes_on, lingers)]
    await nap(0.02)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def managed():
    @contextlib.asynccontextmanager
    async def traced():
        with region("request"), timed("request"):
            await nap(0.01)
            yield
            await nap(0.01)

    @region("decorated")
    async def handler(seconds):
        with timed("decorated"), timed("handler"):
            async with traced():
                await nap(seconds)

    await asyncio.gather(handler(0.01), handler(0.05))


async def eager():
    async def child():
        with timed("child"):
            await nap(0.05)

    async def parent():
        with timed("parent"):
            return asyncio.Task(child(), loop=asyncio.get_running_loop(), eager_start=True)

    await (await parent())


async def driven():
    """By hand, and from one thread after another."""

    class Pause:
        def __await__(self):
            yield

    async def wanderer():
        with timed("wanderer"):
            for _ in range(3):
                await Pause()

    def step():
        with contextlib.suppress(StopIteration):
            running.send(None)

    running = wanderer()
    running.send(None)
    for _ in range(3):
        await nap(0.01)
        (thread := threading.Thread(target=step)).start()
        thread.join()


async def shuffled():
    chance = random.Random(int(sys.argv[2]))

    async def node(depth):
        with timed("node"):
            for _ in range(chance.randrange(3) if depth else 0):
                if (kind := chance.randrange(5)) == 0:
                    await asyncio.gather(node(depth - 1), node(depth - 1))
                elif kind == 1:
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(node(depth - 1), chance.random() / 100)
                elif kind == 2:
                    with region("held"), timed("held"):
                        await node(depth - 1)
                else:
                    await nap(chance.random() / 100)

    await asyncio.gather(*(node(5) for _ in range(30)))


async def blocks():
    def stall():
        time.sleep(0.1)

    async def handler():
        with timed("handler"):
            await nap(0.02)
            stall()

    await handler()


async def mostly_ready():
    async def get(waits):
        if waits:
            await nap(0.002)

    for number in range(300_000):
        await get(number % 30_000 == 29_999)


def generators():
    def produce():
        for seconds in (0, 0.03, 0):
            time.sleep(seconds)
            yield

    def count():
        yield from range(500_000)

    for _ in range(2):
        for _ in produce():
            time.sleep(0.1)
    sum(count())


def greenlets():
    import gevent

    def rest(seconds):
        with timed("rest"):
            gevent.sleep(seconds)

    def job(seconds):
        with region("held"), timed("held"), timed("job"):
            rest(seconds)
            rest(0.01)

    def serve():
        gevent.joinall([gevent.spawn(job, seconds) for seconds in (0.01, 0.08, 0.02)])

    (thread := threading.Thread(target=serve)).start()
    serve()
    thread.join()


async def bridged():
    """As SQLAlchemy awaits from plain functions."""
    import greenlet

    def plain():
        with timed("plain"):
            for _ in range(2):
                greenlet.getcurrent().parent.switch(nap(0.02))

    async def bridge():
        with timed("bridge"):
            other = greenlet.greenlet(plain)
            while awaitable := other.switch():
                await awaitable

    await asyncio.gather(bridge(), bridge())


def traced_greenlets():
    import greenlet

    seen = [greenlet.gettrace(), greenlet.settrace(lambda event, _: seen.append(event))]
    greenlet.greenlet(lambda: None).switch()
    seen.append(callable(greenlet.settrace(None)))
    greenlet.greenlet(lambda: None).switch()
    print([*seen, greenlet.gettrace()])


if asyncio.iscoroutine(result := globals()[sys.argv[1]]()):
    asyncio.run(result)
print(json.dumps(TOOK))
