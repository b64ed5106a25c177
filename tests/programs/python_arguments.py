"""Calls, regions and marks with arguments. The first word of the command names the part to run."""

import asyncio
import contextlib
import enum
import sys
import threading
import weakref

import timeloom


def spy(*_):
    print("the program's own code ran")
    raise AssertionError


SPECIAL = "repr str format index int float bytes len iter getitem getattribute bool buffer"
SPIES = dict.fromkeys([*(f"__{name}__" for name in SPECIAL.split()), "encode", "bit_length"], spy)


class Colour(enum.IntEnum):
    RED = 1


def echo(value):
    return value


def values():
    plain = [0, -(2**63), 2**64 - 1, 2**64, -(10**300), 2**10_000, True, None, Colour.RED]
    plain += [0.1, -0.0, 1e300, float("nan"), float("inf")]
    plain += [
        "",
        'a"\\\n\0',
        "é€😀",
        "\udc80\ud800",
        "x" * 256,
        "x" * 257,
        "😀" * 10**6,
        b"a\xff",
        b"b" * 999,
    ]
    plain += [[1], {"a": 1}, echo]
    made = [(int, 7), (int, 2**70), (float, 0.5), (str, "sub"), (bytes, b"sub"), (object,)]
    for value in plain + [type("Spy", (base,), SPIES)(*given) for base, *given in made]:
        size = type(value).__sizeof__(value), sys.getrefcount(value)
        echo(value)
        with timeloom.region("region", value=value):
            timeloom.mark("mark", value=value)
        assert size == (type(value).__sizeof__(value), sys.getrefcount(value)) or isinstance(value, int)


def every_kind(first, /, second, third=3, *rest, named=4, **more):
    def closure():
        return second, rest

    first = "changed"
    return first


def fails(reason):
    raise KeyError(reason)


def counts(stop):
    yield from range(stop)
    return "done"


def drops(thing):
    alive = weakref.ref(thing)
    del thing
    return alive() is None


class Thing:
    def method(self, größe):
        pass


@timeloom.region("decorated", version=2)
def decorated():
    pass


def signatures():
    every_kind(1, "two", 3.0, "x", None, named=5, extra=b"e")
    every_kind(1, 2)
    every_kind(*range(50))
    with contextlib.suppress(KeyError):
        fails("why")
    assert list(counts(2)) == [0, 1]
    assert drops(Thing())
    Thing().method(1)
    decorated()
    decorated()
    with timeloom.region("named", name="bob"), timeloom.region(name="by keyword"):
        timeloom.mark("named mark", name="eve", self=1)
    timeloom.mark("secrets", url="https://me:hunter2@host/?page=2&token=hunter2", api_key="hunter2", key="k")


async def fetch(number):
    asked, number = number, None
    await asyncio.sleep(0.001 * (asked % 3))
    return -asked


@timeloom.region("wrapped", kind="async")
async def wrapped():
    await asyncio.sleep(0)


@contextlib.contextmanager
def managed(number):
    with timeloom.region("managed", number=number):
        yield


async def request(number):
    with timeloom.region("request", url=f"/item/{number:0{number % 90}}"):
        await fetch(number)
        with timeloom.region("request"), managed(number):
            await wrapped()


def tasks():
    async def all_of_them():
        await asyncio.gather(*map(request, range(300)))

    asyncio.run(all_of_them())


def waits(number):
    import gevent

    gevent.sleep(0.001)
    return -number


def greenlets():
    import gevent

    gevent.joinall([gevent.spawn(waits, number) for number in range(20)])


def descend(depth):
    return depth and descend(depth - 1) + 1


def threads():
    started = [threading.Thread(target=descend, args=(300,)) for _ in range(4)]
    for thread in started:
        thread.start()
    for thread in started:
        thread.join()


def many():
    for number in range(int(sys.argv[2])):
        echo(number)


globals()[sys.argv[1]]()
