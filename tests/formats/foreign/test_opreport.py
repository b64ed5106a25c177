from reports import figures, notices, opener

from timeloom.formats.profiles.arcs import arcs
from timeloom.formats.query.selection import Selection

opened = opener()

CYCLES = "Counted CYCLES events (Clock cycles) with a unit mask of 0x00 (No unit mask) count 1000\n"
HEAD = "CPU: Core 2, speed 3.2e+06 MHz (estimated)\n" + CYCLES

SYMBOLS = f"""Using /var/lib/oprofile/samples/ for samples directory.
{HEAD}Counted MISSES events (Misses) with a unit mask of 0x3f
(all of them) count 10
samples  %        samples  %        linenr info                 image name               symbol name
70       70.0000  1        9.9e-04  a.c:12                      my app                   f(int, char const*)
20       20.0000  0              0  (no location information)   anon (tgid:43 range:0xb7-0xb8) (no symbols)
10       10.0000  9        99.9990  /a/long/path/that/pushes/columns.c:3 app (deleted)            _Z1gv
"""

GRAPH = """Profiling through timer interrupt
samples  %        symbol name
-------------------------------------------------------------------------------
  9        100.000  main
6        75.0000  f
  6        66.6667  f [self]
  3        33.3333  below_threshold
-------------------------------------------------------------------------------
2        25.0000  main
  9        81.8182  f
  2        18.1818  main [self]
-------------------------------------------------------------------------------
"""

IMAGES = f"""{HEAD}     CYCLES:1000|
  samples|      %|
------------------
       90 90.0000 app
\t     CYCLES:1000|
\t  samples|      %|
\t------------------
\t       60 66.6667 app
\t       30 33.3333 libc.so
       10 10.0000 libc.so
"""

XML = """<?xml version="1.0" ?>
<profile schemaversion="3.0" cputype="x86-64"><setup>
<eventsetup id="0" eventname="CYCLES" setupcount="1000"/>
<eventsetup id="1" eventname="MISSES" setupcount="10"/>
</setup><classes>
<class name="c0" cpu="0" event="0"/><class name="c1" cpu="1" event="0"/><class name="c2" cpu="0" event="1"/>
</classes>
<process pid="7" name="/bin/app"><count class="c0">9</count>
<thread tid="7"><count class="c0">5</count><count class="c1">2</count><module name="/bin/app">
<count class="c0">5</count>
<symbol idref="0">
<callees><symbol idref="0" self="true"><count class="c0">5</count></symbol>
<module name="/lib/c.so"><symbol idref="1"><count class="c0">3</count></symbol></module></callees>
<count class="c0">
5</count><count class="c1">2</count></symbol></module></thread>
<thread tid="8"><count class="c0">4</count><count class="c2">1</count><module name="/lib/c.so">
<symbol idref="1"><count class="c0">4</count><count class="c2">1</count></symbol></module></thread>
</process>
<symboltable>
<symboldata id="0" name="main"/><symboldata id="1" name="copy" startingaddr="1000"/></symboltable>
<detailtable><symboldetails id="1">
<detaildata id="0" vmaoffset="1f" file="c.c" line="4"><count class="c0">4</count></detaildata>
</symboldetails></detailtable></profile>
"""


def inclusive_arcs(trace):
    found = arcs(trace, Selection())
    assert found.calls is None
    rows = zip(found.caller, found.callee, found.inclusive, strict=True)
    return {(trace.regions[a].name, trace.regions[b].name): value for a, b, value in rows}


def test_each_event_is_a_metric_and_cells_may_hold_blanks(opened):
    trace = opened(SYMBOLS)
    assert figures(trace) == {"f(int, char const*)": 70_000, "(no symbols)": 20_000, "g()": 10_000}
    assert figures(trace, "MISSES", "exclusive_samples", key="module") == {"my app": 1, "app (deleted)": 9}
    assert figures(trace, "MISSES", key="line") == {12: 10, 3: 90}
    assert notices(trace) == {"heading_lines": 1}


def test_columns_of_cpus_are_summed_and_those_of_threads_kept_apart(opened):
    table = "samples  %        samples  %        symbol name\n3  100.000  4  100.000  f\n"
    assert figures(opened(f"{HEAD}Samples on CPU 0\nSamples on CPU 1\n{table}")) == {"f": 7000}
    threads = "Processes with a thread ID of 11\nProcesses with a thread ID of 12\n"
    assert figures(opened(HEAD + threads + table), by="thread", key="tid") == {11: 3000, 12: 4000}


def test_one_event_with_two_masks_is_two_metrics(opened):
    table = "samples  %        samples  %        symbol name\n3  100.000  4  100.000  f\n"
    trace = opened(HEAD + CYCLES.replace("0x00", "0x01") + table)
    assert (figures(trace, "CYCLES:0x00"), figures(trace, "CYCLES:0x01")) == ({"f": 3000}, {"f": 4000})


def test_a_call_graph_gives_each_arc_once_and_invents_no_inclusive_figure(opened):
    trace = opened(GRAPH)
    assert figures(trace, "timer") == {"f": 6, "main": 2}
    assert inclusive_arcs(trace) == {("main", "f"): 9, ("f", "below_threshold"): 3}
    assert not figures(trace, column="inclusive") and not notices(trace)


def test_details_are_addresses_and_do_not_count_twice(opened):
    table = "vma  samples  cum. samples  %  cum. %  symbol name\n00400a00 5  5  100.000  100.000  f\n"
    trace = opened(HEAD + table + "  00400a01 2  2  40.0  40.0\n  00400a0f 3  5  60.0  100.0\n")
    assert figures(trace) == {"f": 5000}
    assert figures(trace, by="address", key="address") == {0x400A01: 2000, 0x400A0F: 3000}


def test_an_applications_images_replace_its_row(opened):
    trace = opened(IMAGES)
    assert figures(trace) == {"app": 60_000, "libc.so": 40_000} and not notices(trace)


def test_a_summary_above_a_listing_is_not_added_to_it(opened):
    trace = opened(IMAGES + HEAD + "samples  %        symbol name\n100  100.000  f\n")
    assert (figures(trace), notices(trace)) == ({"f": 100_000}, {"opreport_repeats": 1})


def test_the_percentages_tell_that_rows_are_missing(opened):
    assert notices(opened(SYMBOLS[: SYMBOLS.index("10       10.0")]))["opreport_partial"] == 10


def test_xml_classes_threads_arcs_and_details_count_each_sample_once(opened):
    trace = opened(XML)
    assert (figures(trace), figures(trace, "MISSES")) == ({"main": 7000, "copy": 4000}, {"copy": 10})
    assert figures(trace, by="thread", key="tid") == {7: 7000, 8: 4000}
    assert figures(trace, by="address", key="address") == {None: 7000, 0x101F: 4000}
    assert inclusive_arcs(trace) == {("main", "copy"): 3000} and not notices(trace)


def test_xml_that_is_cut_before_its_names_keeps_its_figures(opened):
    trace = opened(XML[: XML.index("<symboltable")])
    assert figures(trace) == {"[symbol 0]": 7000, "[symbol 1]": 4000} and not trace.complete


def test_xml_without_symbols_is_a_profile_by_image(opened):
    binary = '<binary name="app"><count>9</count><module name="c.so"><count>4</count></module></binary>'
    assert figures(opened(f'<profile schemaversion="3.0">{binary}</profile>')) == {"app": 5, "c.so": 4}
