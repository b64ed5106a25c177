"""Running SQL over a trace, in a DuckDB of its own that reaches no file and no network."""

import re
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import duckdb
import numpy as np
import pyarrow as pa  # type: ignore[import-untyped]

from timeloom.analysis.sql import dialect
from timeloom.analysis.sql.arguments import Arguments
from timeloom.analysis.sql.batches import array
from timeloom.analysis.sql.definitions import definition_tables
from timeloom.analysis.sql.series import series_tables
from timeloom.analysis.sql.slice_tables import slice_tables
from timeloom.analysis.sql.source import Source
from timeloom.analysis.sql.tables import Scope, Table, Type
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.scratch import scratch_folder
from timeloom.formats.model import NONE
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace

Parameters = Sequence[Any] | Mapping[str, Any] | None

_Result = TypeVar("_Result")

_BATCH = 16384
_PATIENCE = 0.1  # Seconds.
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_persistent_secrets": False,
    "python_enable_replacements": False,  # Or a mistyped table could be one of our variables.
    **dialect.SETTINGS,
}
_VIEWS = {
    "slices": "FROM slice",
    "thread_slice": "FROM thread_or_process_slice WHERE utid IS NOT NULL",
    "process_slice": "SELECT * EXCLUDE (utid, tid, thread_name, is_main_thread)"
    " FROM thread_or_process_slice WHERE utid IS NULL",
    "track": "SELECT id, name, type, parent_id FROM _track",
    "thread_track": "SELECT id, name, type, parent_id, utid FROM _track WHERE utid IS NOT NULL",
    "process_track": "SELECT id, name, type, parent_id, upid FROM _track"
    " WHERE utid IS NULL AND type != 'counter'",
    "counter_track": "SELECT id, name, type, parent_id, unit, cumulative FROM _track WHERE type = 'counter'",
    "process_counter_track": "SELECT * EXCLUDE (utid) FROM _track WHERE type = 'counter'",
    "sched": "SELECT id, ts, dur, cpu, utid FROM thread_state WHERE state = 'Running'",
}
_SQL_TYPES: dict[Type, str] = {"int": "BIGINT", "real": "DOUBLE", "text": "VARCHAR"}
_LONGEST_ERROR = 400


@dataclass(frozen=True)
class Answer:
    """The batches can be read once. The warnings are complete after that."""

    schema: Any
    batches: Generator[Any, None, None]
    scope: Scope

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(self.scope.trace.warnings + self.scope.warnings))


def _explained(error: BaseException, tables: list[str]) -> TimeloomError:
    """On one line. DuckDB's excerpt of the query is left out, as it shows the translation."""
    text = " ".join(re.split(r"\n\s*LINE [0-9]+:", str(error))[0].split())
    kind, _, cause = text.partition(" Error: ")
    if unknown := re.match(r"Table (?:Function )?with name (.*?) does not exist", cause):
        return TimeloomError(
            f"the query names {unknown[1]}, which is no table here. There are: {', '.join(tables)}."
        )
    if kind == "Permission":
        return TimeloomError("a query cannot reach files or extensions. To keep its rows, use --format csv.")
    cause = cause or text
    cause = cause if len(cause) <= _LONGEST_ERROR else cause[:_LONGEST_ERROR] + " …"
    return TimeloomError(f"the query failed: {cause.rstrip('.')}.".replace("?.", "?"))


def _distinct(titles: list[str]) -> list[str]:
    """A row is an object, so a name that repeats gets a number."""
    names: list[str] = []
    for title in titles:
        spare = (name for n in range(1, 2 * len(titles)) if (name := f"{title}_{n}") not in titles + names)
        names.append(next(spare) if title in names else title)
    return names


def _plain_type(kind: Any) -> Any:
    """DuckDB sums whole numbers in 128 bits, and takes 1.5 for a decimal."""
    if pa.types.is_decimal(kind):
        return pa.float64() if kind.scale else pa.int64()
    return kind


def _plain(column: Any) -> Any:
    if not pa.types.is_decimal(column.type):
        return column
    try:
        return (column.cast(pa.string()) if column.type.scale else column).cast(_plain_type(column.type))
    except pa.ArrowInvalid as error:
        raise TimeloomError("a result does not fit in 64 bits. Use total() in place of sum().") from error


class _Session:
    def __init__(self, scope: Scope, connection: duckdb.DuckDBPyConnection, worker: Executor) -> None:
        self._scope, self._connection, self._arguments = scope, connection, Arguments(scope)
        self._worker = worker
        self._failure: Exception | None = None
        self._tables = slice_tables(scope) | series_tables(scope) | definition_tables(scope)
        self._tables["args"] = self._arguments.table()
        self._extractor, self._functions = cache(self._new_extractor), cache(self._function_for)
        for name, table in self._tables.items():
            self._register(name, table)
        macros = dialect.MACROS | {
            "trace_start": "() AS (SELECT start_ts FROM trace_bounds)",
            "trace_end": "() AS (SELECT end_ts FROM trace_bounds)",
            "trace_dur": "() AS (SELECT end_ts - start_ts FROM trace_bounds)",
        }
        for name, body in macros.items():
            connection.execute(f"CREATE MACRO {name}{body}")
        for name, body in _VIEWS.items():
            connection.execute(f"CREATE TEMP VIEW {name} AS {body}")

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """Around our code that DuckDB calls, so that `perform` can raise what really happened."""
        try:
            yield
        except Exception as error:
            self._failure = self._failure or error
            raise

    def perform(self, work: Callable[[], _Result]) -> _Result:
        """On another thread, since DuckDB would not come back to let this one hear of Ctrl-C."""
        future = self._worker.submit(work)
        try:
            while not wait([future], _PATIENCE).done:  # The signal may have gone to another thread.
                pass
            return future.result()
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            names = sorted(name for name in (*self._tables, *_VIEWS) if not name.startswith("_"))
            raise self._failure or _explained(error, names) from None
        finally:
            while not future.done():
                self._scope.stopped.set()
                self._connection.interrupt()
                wait([future], _PATIENCE)

    def _register(self, name: str, table: Table) -> None:
        if "of" not in table.columns:
            self._connection.register(name, Source(table, self._guard))
            return
        # The caller's `id` in `ancestor_slice(id)` must not be taken for a column of this table.
        hidden = Table({f"_{key}": column for key, column in table.columns.items()}, table.scan, table.size)
        self._connection.register(f"_{name}", Source(hidden, self._guard))
        columns = ", ".join(f"_{key} AS {key}" for key in table.columns if key != "of")
        self._connection.execute(
            f"CREATE TEMP MACRO {name}(x) AS TABLE SELECT {columns} FROM (FROM _{name} WHERE _of = x)"
        )

    def _function_for(self, kind: Type) -> str:
        def extract(sets: Any, keys: Any) -> Any:
            with self._guard():
                numbers = np.array([NONE if each is None else each for each in sets.to_pylist()], np.int64)
                return array(self._arguments.extracted(numbers, keys.to_pylist(), kind), kind)

        name = f"extract_arg_{kind}"
        options: dict[str, Any] = {"type": "arrow", "null_handling": "special"}
        self._connection.create_function(name, extract, ["BIGINT", "VARCHAR"], _SQL_TYPES[kind], **options)
        return name

    def _new_extractor(self, key: str | None) -> str | None:
        kind = "text" if key is None else self._arguments.type_of(key)
        return kind and self._functions(kind)

    def answer(self, text: str, parameters: Parameters) -> Answer:
        """Of the last statement, which alone takes the parameters."""
        columns = {name for table in self._tables.values() for name in table.columns}
        statements = dialect.statements(text, columns, self._extractor)
        if not statements:
            raise TimeloomError("there is no query. Give one, such as 'select * from slice limit 5'.")
        for statement in statements[:-1]:
            self._connection.execute(statement.sql)
        relation = self._connection.sql(statements[-1].sql, params=parameters)
        reader = relation.to_arrow_reader(_BATCH)
        names = _distinct(statements[-1].titles(relation.columns))
        schema = pa.schema(list(zip(names, map(_plain_type, reader.schema.types), strict=True)))
        return Answer(schema, self._read(reader, schema), self._scope)

    def _read(self, reader: Any, schema: Any) -> Generator[Any, None, None]:
        with reader:
            while (batch := self.perform(lambda: next(reader, None))) is not None:
                yield pa.RecordBatch.from_arrays(list(map(_plain, batch.columns)), schema=schema)


@contextmanager
def running(trace: Trace, selection: Selection, text: str, parameters: Parameters = None) -> Iterator[Answer]:
    """The rows are made as they are read, which must be within the block."""
    with ExitStack() as stack:
        spill = {"temp_directory": str(stack.enter_context(scratch_folder()))}
        connection = stack.enter_context(duckdb.connect(config=_SETTINGS | spill))
        worker = stack.enter_context(ThreadPoolExecutor(1, "timeloom-sql"))
        session = _Session(Scope(trace, selection), connection, worker)
        connection.execute("SET enable_progress_bar = false; SET enable_external_access = false")
        connection.execute("SET lock_configuration = true")
        answer = session.perform(lambda: session.answer(text, parameters))
        stack.callback(answer.batches.close)
        yield answer
