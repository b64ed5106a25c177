"""Works in a named thread until its input ends. The marked lines take about 8, 4 and 2 parts of the time."""

import sys
import threading


def heavy():
    return sum(range(800_000))  # hottest


def serve():
    while True:
        heavy()
        sum(range(400_000))  # second
        sum(range(200_000))  # third
        sum(range(10_000))


threading.Thread(target=serve, name="a name longer than the kernel's", daemon=True).start()
print("ready", flush=True)
sys.stdin.read()
