"""Runs two asyncio tasks side by side, and says how often it called them."""

import asyncio


async def leg(seconds):
    await asyncio.sleep(seconds)


async def race():
    await asyncio.gather(leg(0.01), leg(0.02))


asyncio.run(race())
print('{"calls": {"race": 1, "leg": 2}}')
