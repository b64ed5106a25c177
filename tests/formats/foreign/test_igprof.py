import pytest

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.opening import open_any
from timeloom.formats.profiles.profile import Selection, profile

TICKS = """\
P=({}ID=20 N=(./solver) T=0.005000)
C1 FN0=(F0=(/opt/a (old)/solver)+10 N=(main))+4 V0=(PERF_TICKS):(1,1,1)
C2 FN1=(F0+20 N=(_Z4stepi))+-8 V0:(10,10,10)
C3 FN2=(F1=()+0 N=(@?(nil)))+0 V0:(2,2,2)
C2 FN3=(F0+30 N=(@?0x400030))+0 V0:(3,3,3)
C1 FN0+4
C2 FN4=(F0+24 N=(_Z4stepi))+4 V1=(PERF_TICKS):(4,4,4)
"""
MEMORY = """\
P=(HEX ID=1f N=(solver) T=0.000000)
C1 FN0=(F0=(solver)+10 N=(main))+0
C2 FN1=(F0+20 N=(load))+0
C3 FN2=(F1=(libc.so.6)+30 N=(malloc))+0 V0=(MEM_TOTAL):(3,60,60) V1=(MEM_MAX):(3,40,0) \
V2=(MEM_LIVE):(2,20,60);LK=(0xa0,10);LK=(0xb0,10)
C2 FN3=(F0+40 N=(save))+0
C3 FN2+0 V0:(1,8,8) V1:(1,8,0) V2:(0,0,8)
"""


def opened(folder, text):
    (folder / "dump").write_text(text)
    return open_any(folder / "dump")


def rows(trace, metric=None):
    return {row.name: row for row in profile(trace, Selection(metric=metric)).rows}


@pytest.mark.parametrize(("flag", "ten", "offset"), [("HEX ", 16, "0x30"), ("", 10, "0x1e")])
def test_ticks_become_time_in_the_base_that_the_header_names(tmp_path, flag, ten, offset):
    with opened(tmp_path, TICKS.format(flag)) as trace:
        found = rows(trace)
        assert {name: row.exclusive_samples for name, row in found.items()} == {
            "main": 1,
            "step(int)": ten + 4,
            "@?(nil)": 2,
            f"solver+{offset}": 3,
        }
        assert found["main"].inclusive == (ten + 10) * 5_000_000
        assert found["main"].module == "/opt/a (old)/solver"
        assert (trace.threads[0].pid, trace.notices) == (2 * ten, {})


def test_bytes_add_up_and_the_largest_allocation_does_not(tmp_path):
    with opened(tmp_path, MEMORY) as trace:
        total, live = rows(trace)["malloc"], rows(trace, "MEM_LIVE")["malloc"]
        assert (total.exclusive, total.exclusive_samples) == (0x68, 4)
        assert (live.exclusive, live.exclusive_samples) == (0x20, 2)
        largest = {name: (row.exclusive, row.inclusive) for name, row in rows(trace, "MEM_MAX").items()}
        assert largest == {"malloc": (0x40, 0x40), "main": (0, 0x40), "load": (0, 0x40), "save": (0, 8)}
        assert trace.complete


def test_the_callees_of_a_damaged_line_do_not_go_to_its_neighbour(tmp_path):
    with opened(tmp_path, MEMORY.replace("FN3=(F0+40", "FN3=(F0")) as trace:
        assert (rows(trace)["load"].inclusive, rows(trace)["[unknown]"].inclusive) == (0x60, 8)
        assert not trace.complete


def test_a_dump_cut_short_gives_what_came_before(tmp_path):
    with opened(tmp_path, MEMORY[: MEMORY.index("1,8,8")]) as trace:
        assert profile(trace).total == 0x60
        assert [notice.name for notice in trace.notices] == ["cut_short"]


@pytest.mark.parametrize(("body", "words"), [("", "no counts"), ("Cffffffff FN0+0\n", "limit")])
def test_an_empty_or_bottomless_dump_is_refused(tmp_path, body, words):
    with pytest.raises(TimeloomError, match=words):
        opened(tmp_path, MEMORY.splitlines(keepends=True)[0] + body)
