"""asyncio programs with known critical paths. `async_orders.py HALVED [CASE]` prints how long it took.

HALVED names a function that is really made twice as fast, or is `-`. Work is a fixed amount of CPU time.

fan_out   prepare 40; three fetches side by side, which sleep 60, 100 and 170 and then do 80, 50 and 20 in
          parse_big, parse_medium and parse_small; combine 40. A task that nobody awaits sleeps 10 and does
          20 in audit. It takes 290 ms. Halving parse_small gains 10, audit nothing, and any other 20.
workers   produce 5 for each of 12 items; three workers sleep 30 and then do 5 in handle; report 20 after
          `join`.
executor  prepare 20; then compress 100 and upload, which sleeps 70, in threads; combine 20. It takes 140 ms.
          Halving compress gains only 30.
"""

import asyncio
import sys
import time

HALVED = sys.argv[1] if len(sys.argv) > 1 else "-"


def seconds(name, ms):
    return ms / (2000 if name == HALVED else 1000)


def spin(name, ms):
    end = time.thread_time() + seconds(name, ms)
    while time.thread_time() < end:
        pass


def prepare(ms):
    spin("prepare", ms)


def parse_big():
    spin("parse_big", 80)


def parse_medium():
    spin("parse_medium", 50)


def parse_small():
    spin("parse_small", 20)


def audit():
    spin("audit", 20)


def combine(ms):
    spin("combine", ms)


async def fetch(ms, parse):
    await asyncio.sleep(ms / 1000)
    parse()


async def fan_out():
    prepare(40)
    forgotten = asyncio.create_task(fetch(10, audit))
    await asyncio.gather(fetch(60, parse_big), fetch(100, parse_medium), fetch(170, parse_small))
    combine(40)
    del forgotten


def produce():
    spin("produce", 5)


def handle():
    spin("handle", 5)


def report():
    spin("report", 20)


async def worker(queue):
    while True:
        await queue.get()
        await asyncio.sleep(0.03)
        handle()
        queue.task_done()


async def workers():
    queue = asyncio.Queue()
    tasks = [asyncio.create_task(worker(queue)) for _ in range(3)]
    for item in range(12):
        produce()
        await queue.put(item)
        await asyncio.sleep(0)
    await queue.join()
    report()
    for task in tasks:
        task.cancel()


def compress():
    spin("compress", 100)


def upload():
    time.sleep(seconds("upload", 70))


async def executor():
    prepare(20)
    await asyncio.gather(asyncio.to_thread(upload), asyncio.to_thread(compress))
    combine(20)


start = time.perf_counter()
asyncio.run(globals()[sys.argv[2] if len(sys.argv) > 2 else "fan_out"]())
print(f"loop {time.perf_counter() - start:.4f} s")
