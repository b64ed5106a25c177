import codecs

import pytest

from timeloom.commands.suite import check_record_options
from timeloom.formats.base.errors import TimeloomError
from timeloom.workflows.suite.folder import folder_name
from timeloom.workflows.suite.reading import read_suite

TOML = """\
[defaults]
repeats = 3
timeout = "2min"
environment = { A = "1", B = "1" }

[[workload]]
name = "größe"
command = "echo @@@ x @@@ y"
folder = "build"
environment = { B = 2 }

[[workload]]
name = "old"
file = "old.pstats"
"""

LIST = """\
# a comment @@@ x @@@ y
cmsRun a.py @@@ IgProf_mem.MEM_TOTAL @@@ total @@@ reuse
not run @@@ IgProf_mem.ANALYSE.MEM_LIVE @@@ live @@@ db

./b >& log @@@ None @@@ total
"""

XML = """\
<?xml version="1.0" encoding="ISO-8859-1"?>
<candles>
<candle><command>cmsRun a.py</command><profiler>IgProf_mem.MEM_TOTAL</profiler>
  <meta>total</meta><reuse>False</reuse></candle>
<candle><command>not run</command><profiler>IgProf_mem.ANALYSE.MEM_LIVE</profiler>
  <meta>live</meta><db_meta>db</db_meta></candle>
<candle><command>./b &gt;&amp; log</command><profiler/><meta>total</meta></candle>
</candles>
"""


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        (tmp_path / "suite").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_suite(tmp_path / "suite", check_record_options).workloads

    return read_text


def test_workloads_take_the_defaults_that_they_do_not_override(read, tmp_path):
    run, old = read(TOML)
    assert (run.name, run.measure, run.repeats, run.timeout) == ("größe", "record", 3, 120 * 10**9)
    assert (run.folder, run.environment) == (tmp_path / "build", {"A": "1", "B": "2"})
    assert (old.measure, old.file, old.repeats) == ("file", tmp_path / "old.pstats", 1)


@pytest.mark.parametrize("text", [TOML, LIST, XML], ids=["toml", "list", "xml"])
def test_a_bom_and_crlf_change_nothing(read, text):
    windows = text.replace("\n", "\r\n")
    assert read(codecs.BOM_UTF8 + windows.encode()) == read(windows.encode("utf-16")) == read(text)


@pytest.mark.parametrize("text", [LIST, XML], ids=["list", "xml"])
def test_a_candle_after_reuse_reads_the_run_before_it(read, text):
    total, live, plain = read(text)
    assert (total.tool, total.options, total.reuses) == ("igprof-memory", ("-t", "cmsRun"), None)
    assert (live.reuses, live.metrics, live.labels) == ("total", ("MEM_LIVE",), {"database": "db"})
    assert (plain.name, plain.command, plain.measure) == ("total (2)", "./b >& log", "none")


@pytest.mark.parametrize(
    ("profiler", "measure"),
    [
        ("IgProf_perf.PERF_TICKS", "igprof-time"),
        ("IgProf_mem.MEM_MAX", "igprof-memory"),
        ("ValgrindFCE", "callgrind"),
        ("Memcheck_Valgrind", "memcheck"),
        ("Timereport_Parser", "log"),
        ("Timing_Parser", "log"),
        ("SimpleMem_Parser", "memory"),
        ("Edm_Size", "log"),
        ("Edm_Size.RECO,100", "log"),
        ("", "none"),
    ],
)
def test_each_profiler_of_a_candle_list_is_known(read, profiler, measure):
    assert read(f"x @@@ {profiler} @@@ label")[0].measure == measure


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("repeat = 2", "`workload.repeat` is not a known key. Write `repeats`"),
        ("repeats = 0", "`workload.repeats` must be a whole number >= 1"),
        ("repeats = true", "`workload.repeats` must be a whole number"),
        ("timeout = 30", "`workload.timeout` must be a time"),
        ('measure = "massif"', "`workload.measure` cannot be 'massif'"),
        ('options = ["--heep"]', "`workload.options` do not suit .*--heep"),
        ('options = ["-o", "x.h5"]', "`workload.options` .*--output"),
        ('options = ["--tool=massif"]\nmeasure = "memcheck"', "`workload.options` hold --tool=massif"),
        ("environment = { A = [1] }", "`workload.environment.A` must be text"),
        ('folder = "a\\u0000"', "`workload.folder` holds a NUL"),
        ('file = "f"\nmeasure = "log"', "`workload.file` is read only with"),
        ("repeats = ", "this is not TOML"),
    ],
)
def test_a_mistake_names_its_line_and_key(read, line, message):
    with pytest.raises(TimeloomError, match=f"suite, line 4: {message}"):
        read(f'[[workload]]\nname = "a"\ncommand = "true"\n{line}\n')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "`workload` is missing"),
        ('\n[[workload]]\nname = "a"', "line 2: `workload.command` is missing"),
        ('[[workload]]\nname = "a"\nfile = "f"\n' * 2, "line 5: `workload.name` repeats 'a'"),
        ("a @@@ None @@@ a\nlabel @@@ command", "line 2: a candle has 3 to 5 fields"),
        ("\na @@@ VTune @@@ a", "line 2: timeloom cannot read the output of the profiler 'VTune'"),
        ("a @@@ ValgrindFCE @@@ a @@@ reuse\na @@@ Memcheck_Valgrind @@@ b", "line 2: `reuse` hands"),
        ("<l>\n<candle><command>a</command></candle></l>", "line 2: `profiler` is missing"),
        ("<l><candle>\n<comand>a</comand></candle></l>", "line 2: a candle has no `comand`"),
        ("<l>\n<candle><command>a && b</command>", "line 2: this is not XML"),
        ('<!DOCTYPE l [<!ENTITY a "b">]><l>&a;</l>', "entities"),
        (b"\x7fELF\0\0\0\1", "is not a suite"),
    ],
)
def test_a_file_that_is_no_suite_is_refused(read, text, message):
    with pytest.raises(TimeloomError, match=message):
        read(text)


def test_every_name_gets_a_plain_folder_of_its_own():
    names = ["..", ".", "../up", "/abs", "a/b", "a b", "a-b", "A-B", "日本", "中国", "x" * 999, "a\n", "#?%"]
    folders = [folder_name(name) for name in names]
    assert len({folder.lower() for folder in folders}) == len(names)
    assert all(folder.replace("-", "").replace(".", "", 1).isalnum() for folder in folders)
    assert all(folder[0].isalnum() and len(folder) < 100 for folder in folders)


def test_a_user_among_a_workloads_options_is_refused_and_never_taken_on():
    with pytest.raises(TimeloomError, match="the suite decides what --user would"):
        check_record_options(["--user", "no such user"])


def test_candles_are_found_in_any_namespace(read):
    candle = "<candle><command>a</command><profiler>None</profiler><meta>m</meta></candle>"
    assert [each.name for each in read(f'<list xmlns="urn:a">{candle}</list>')] == ["m"]
