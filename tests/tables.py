"""Stored tables, as tests make and read them."""

from types import SimpleNamespace

import numpy as np

from timeloom.formats.store.schema import Members, Receives, Sends


def table_of(kind, *columns):
    """Its first columns, in order. A single value fills one."""
    return kind.of(
        **{column.name: np.asarray(values) for column, values in zip(kind.numbers, columns, strict=False)}
    )


def loose_ends(trace):
    read = trace.store.read
    return SimpleNamespace(sends=read(Sends), receives=read(Receives), members=read(Members))
