"""Each way in which a task becomes ready or needs another. Marks name the steps. argv[1] is the case."""

import asyncio
import contextlib
import socket
import sys
import threading
import time

from timeloom import mark


async def child(name, delay=0.0):
    if delay:
        await asyncio.sleep(delay)
    mark(name)


async def turns(count=5):
    for _ in range(count):
        await asyncio.sleep(0)


async def woken_by(name, waiting, wake):
    async def sleeper():
        await waiting
        mark(f"{name} woken")

    task = asyncio.create_task(sleeper())
    await turns()
    mark(f"{name} wakes")
    wake()
    await task


async def wakers():
    loop = asyncio.get_running_loop()
    future, event, queue, lock = loop.create_future(), asyncio.Event(), asyncio.Queue(), asyncio.Lock()
    await woken_by("future", future, lambda: future.set_result(0))
    await woken_by("event", event.wait(), event.set)
    await woken_by("queue", queue.get(), lambda: queue.put_nowait(0))
    await lock.acquire()
    await woken_by("lock", lock.acquire(), lock.release)
    future = loop.create_future()
    await woken_by("chain", future, lambda: loop.call_soon(loop.call_soon, future.set_result, 0))
    mark("creation wakes")
    await asyncio.create_task(child("creation woken"))
    await asyncio.create_task(child("end wakes", 0.001))
    mark("end woken")


async def timers():
    async def hog():
        time.sleep(0.06)
        mark("hog")

    task = asyncio.create_task(hog())
    mark("before")
    await asyncio.sleep(0.02)
    mark("after")
    await task
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(0.01):
            await asyncio.Event().wait()
    mark("timed out")
    await asyncio.sleep(0)
    mark("yielded")


async def outside():
    loop, (ours, theirs) = asyncio.get_running_loop(), socket.socketpair()

    def later(name, act):
        suspended = threading.Event()  # The loop runs a callback only between steps.
        loop.call_soon_threadsafe(suspended.set)
        suspended.wait()
        time.sleep(0.05)
        mark(name)
        act()

    await loop.run_in_executor(None, later, "job", int)
    mark("job done")
    future = loop.create_future()
    threading.Thread(
        target=later, args=("call", lambda: loop.call_soon_threadsafe(future.set_result, 0))
    ).start()
    await future
    mark("called")
    reader, writer = await asyncio.open_connection(sock=ours)
    for turn in "12":
        threading.Thread(target=later, args=(f"send {turn}", lambda: theirs.send(b"x"))).start()
        await reader.read(1)
        mark(f"read {turn}")
    writer.close()


async def fail(delay):
    await asyncio.sleep(delay)
    raise ValueError


async def after(other, name):
    await other
    mark(name)


def pair(name):
    """Two tasks, of which the second ends later."""
    first = asyncio.create_task(child(f"{name} first"))
    return first, asyncio.create_task(after(turns(), f"{name} last"))


async def ends():
    forgotten = asyncio.create_task(child("forgotten"))
    await asyncio.gather(*pair("gather"))
    mark("gather")
    await asyncio.gather(asyncio.gather(*pair("nested")), turns(20))
    mark("nested")
    await asyncio.wait(pair("wait"))
    mark("wait")
    async with asyncio.TaskGroup() as group:
        group.create_task(child("group first"))
        group.create_task(after(turns(), "group last"))
    mark("group")
    async with asyncio.TaskGroup() as group:
        group.create_task(child("early group first"))
        await turns()
    mark("early group")
    first, last = pair("await")
    await last
    await first
    mark("await")
    gathered = asyncio.gather(*pair("early gather"))
    await turns(20)
    await gathered
    mark("early gather")
    first, last = pair("done gather")
    await last
    await turns()
    await asyncio.gather(first, last)
    mark("done gather")
    await turns()
    never = asyncio.create_task(asyncio.Event().wait())
    await asyncio.wait([*pair("timeout"), never], timeout=0.01)
    await asyncio.wait(pair("race"), return_when=asyncio.FIRST_COMPLETED)
    with contextlib.suppress(ValueError):
        await asyncio.gather(child("failure first"), fail(0.001), never)
    del forgotten


async def jobs():
    loop, begin, go = asyncio.get_running_loop(), threading.Event(), threading.Event()
    first = loop.run_in_executor(None, lambda: begin.wait() and mark("first"))
    last = loop.run_in_executor(None, go.wait)
    mark("submitted")
    first.add_done_callback(lambda _: go.set())
    begin.set()
    await asyncio.gather(first, last)
    mark("both")


async def queues():
    queue = asyncio.LifoQueue()

    async def worker():
        item = await queue.get()
        mark(f"got {item}")
        queue.task_done()

    for item in "ab":
        mark(f"put {item}")
        await queue.put(item)
        await turns()
    tasks = [asyncio.create_task(worker()) for _ in "ab"]
    await queue.join()
    mark("joined")
    del tasks


async def eager():
    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    mark("creator")
    done, late = asyncio.create_task(child("at once")), asyncio.create_task(child("later", 0.005))
    await late
    await done
    mark("both")


async def many(count=2000):
    """New tasks take the addresses of old ones."""
    for _ in range(count):
        await asyncio.create_task(turns(1))


def loops():
    threads = [threading.Thread(target=asyncio.run, args=(many(500),)) for _ in range(3)]
    for thread in threads:
        thread.start()
    for _ in range(2):
        asyncio.run(many(500))
    for thread in threads:
        thread.join()


case = globals()[sys.argv[1]]
if case is loops:
    loops()
else:
    asyncio.run(case())
