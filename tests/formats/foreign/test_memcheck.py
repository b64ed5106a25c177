import re

import pytest
from reports import figures, notices, opener
from support import require, run

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.profiles.profile import profile

opened = opener()

PROGRAM = """
#include <stdlib.h>
#include <valgrind/memcheck.h>
void *kept;
void *child(void) { return malloc(7); }
void lose(int size) { void **block = malloc(size); *block = child(); }
void keep(void) { kept = malloc(33); }
void wipe(void) { volatile char stack[4096]; for (int i = 0; i < 4096; i++) stack[i] = 0; }
int main(void) { lose(100); keep(); wipe(); VALGRIND_DO_LEAK_CHECK; lose(200); keep(); wipe(); }
"""
FINISHED = "<status><state>FINISHED</state></status>"


def leak(kind, size, function, text=""):
    what = f"<text>{text}</text><leakedbytes>{size}</leakedbytes><leakedblocks>1</leakedblocks>"
    stack = f"<frame><fn>{function}</fn></frame><frame><ip>0x1F</ip></frame>"
    return f"<error><kind>Leak_{kind}</kind><xwhat>{what}</xwhat><stack>{stack}</stack></error>\n"


def log(*parts, tool="memcheck"):
    return f"<valgrindoutput>\n<protocoltool>{tool}</protocoltool>{''.join(parts)}</valgrindoutput>\n"


def test_fresh_output_with_two_checks_counts_each_byte_once(opened, tmp_path):
    (tmp_path / "leaks.c").write_text(PROGRAM)
    run(require("gcc"), "-g", "-O0", "leaks.c", "-o", "leaks", cwd=tmp_path)
    options = "--xml=yes", "--xml-file=leaks.xml", "--leak-check=full", "--show-leak-kinds=all"
    run(require("valgrind"), *options, "./leaks", cwd=tmp_path)
    trace = opened((tmp_path / "leaks.xml").read_bytes())
    inclusive = figures(trace, "leaked bytes", "inclusive")
    assert [inclusive[name] for name in ("main", "lose", "child", "keep")] == [380, 314, 14, 66]
    assert figures(trace, "leaked blocks") == {"malloc": 6}
    assert sum(figures(trace, metric.name)["malloc"] for metric in trace.metrics[2:]) == 380
    assert figures(trace, "still reachable", "inclusive")["keep"] == 33
    assert trace.run.command == ["./leaks"] and trace.complete and notices(trace)["memcheck_repeats"] == 3


def test_indirect_bytes_without_records_stay_with_their_owner(opened):
    text = "1,107 (100 direct, 1,007 indirect) bytes in 1 blocks are definitely lost in loss record 2 of 2"
    trace = opened(log(FINISHED, leak("DefinitelyLost", 1107, "f", text)))
    assert figures(trace, by="path", key="path") == {("0x1F", "f"): 1107}
    assert (figures(trace, "definitely lost"), figures(trace, "indirectly lost")) == ({"f": 100}, {"f": 1007})


def test_no_leaks_is_an_empty_profile(opened):
    trace = opened(log("<error><kind>InvalidRead</kind></error>", FINISHED))
    result = profile(trace)
    assert (result.metric, result.total, result.rows) == ("leaked bytes", 0, [])
    assert trace.complete and notices(trace) == {"memcheck_errors": 1}


def test_blocks_that_were_freed_after_an_early_check_are_no_leaks(opened):
    assert not figures(opened(log(leak("StillReachable", 5, "f"), FINISHED)))


def test_without_an_exit_the_last_check_counts_and_says_so(opened):
    checks = [leak("DefinitelyLost", size, "f", "in loss record 1 of 1") for size in (5, 9)]
    trace = opened(log(*checks))
    assert figures(trace) == {"f": 9} and "memcheck_running" in notices(trace)


def test_the_old_protocol_has_its_sizes_outside_xwhat(opened):
    text = re.sub("</?xwhat>", "", log(FINISHED, leak("DefinitelyLost", 8, "f"))).replace("text>", "what>")
    assert figures(opened(text)) == {"f": 8}


def test_a_record_that_is_cut_is_left_out(opened):
    text = log(FINISHED, leak("DefinitelyLost", 8, "f"), leak("DefinitelyLost", 9, "g"))
    trace = opened(text[: text.rindex("<frame>")])
    assert figures(trace) == {"f": 8} and not trace.complete


def test_another_tools_xml_is_refused(opened):
    with pytest.raises(TimeloomError, match="helgrind"):
        opened(log(tool="helgrind"))
