"""Handles requests on one old connection until its input ends. A line of input is the URL of a slow one."""

import asyncio
import os
import sys

import timeloom


def compute():
    return sum(number * number for number in range(20_000))


async def handle(url, seconds):
    with timeloom.region("request", url=url):
        await asyncio.sleep(seconds)
        compute()


async def idle():
    await asyncio.Event().wait()


async def serve():
    with timeloom.region("connection", peer="old"):
        while True:
            await handle("/", 0.001)


async def main():
    tasks = [asyncio.create_task(serve()), asyncio.create_task(idle())]
    print(os.getpid(), flush=True)
    while url := (await asyncio.to_thread(sys.stdin.readline)).strip():
        await handle(url, 0.5)
        print(url, flush=True)
    for task in tasks:
        task.cancel()


asyncio.run(main())
