"""Threads, processes and generated methods with names of their own. Usage: python_names.py CASE"""

import collections
import concurrent.futures
import dataclasses
import multiprocessing
import os
import sys
import threading


def work():
    return sum(range(1000))


def renames_itself():
    multiprocessing.current_process().name = "renamed worker"


def executes():
    os.execvp("true", ["true"])


def threads():
    with concurrent.futures.ThreadPoolExecutor(1, "a pool with a long näme") as pool:
        pool.submit(work).result()
    go = threading.Event()
    (thread := threading.Thread(target=go.wait, name="first")).start()
    thread.name = "second"
    go.set()


def processes():
    for method, target in (("fork", work), ("spawn", work), ("fork", renames_itself), ("fork", executes)):
        (process := multiprocessing.get_context(method).Process(target=target, name=f"by {method}")).start()
        process.join()


def generated():
    @dataclasses.dataclass
    class Point:
        x: int

    @dataclasses.dataclass
    class Line:
        x: int

    for kind, times in ((Point, 3), (Line, 5), (collections.namedtuple("Pair", "x"), 7)):
        for _ in range(times):
            kind(1)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
