"""Turns the recorder's readings of /proc into counters of each process."""

import numpy as np

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import PROCESS_COUNTERS
from timeloom.formats.perf.abi import Record
from timeloom.formats.perf.processes import ProcessTable
from timeloom.formats.perf.records import Records, groups


def add_counters(builder: Builder, processes: ProcessTable, records: Records, origin: int) -> None:
    readings = records.of_type(Record.READING)
    pids, times = readings.word(1) & 0x7FFFFFFF, np.maximum(readings.word(2) - origin, 0)
    columns = [readings.word(3 + index) for index in range(len(PROCESS_COUNTERS))]
    threads = processes.threads(pids << 32 | pids, times)
    for rows in groups(threads):
        thread = int(threads[rows[0]])
        for counter, values in zip(PROCESS_COUNTERS, columns, strict=True):
            if len(known := rows[values[rows] >= 0]):
                builder.add_readings(thread, builder.counter(counter), times[known], values[known])
