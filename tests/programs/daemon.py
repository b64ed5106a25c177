"""Leaves its parent behind, starts children, touches many pages, and then computes until its input ends."""

import mmap
import os
import select
import subprocess
import sys

if os.fork():
    os._exit(0)
for number in range(20):
    subprocess.run(["true", f"child-{number}"])
with mmap.mmap(-1, 20_000 * mmap.PAGESIZE) as memory:
    memory[:: mmap.PAGESIZE] = bytes(20_000)
print(os.getpid(), flush=True)
while not select.select([sys.stdin], [], [], 0)[0]:
    sum(range(100_000))
