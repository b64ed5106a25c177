import pytest
from reports import figures, notices, opener

from timeloom.formats.base.errors import DamagedError, TimeloomError, UnknownFormatError
from timeloom.formats.foreign.reading.limits import DEEPEST

opened = opener()

BODY = """<PROFILE version="3.0">
<PROFILEPARAMS><METRICS><METRIC shortName="0" nativeName="ticks" period="1"/></METRICS></PROFILEPARAMS>
<PROFILESCOPETREE><PGM n="p">
<P n="café&lt;T&gt;"><M n="0" v="3"/></P>
<P n="last"><M n="0" v="40"/></P>
</PGM></PROFILESCOPETREE></PROFILE>
"""
WHOLE = {"café<T>": 3, "last": 40}


@pytest.mark.parametrize(
    ("declared", "real"),
    [
        ("UTF-8", "latin-1"),
        ("ISO-8859-1", "utf-8"),
        ("UTF-8", "utf-16"),
        ("odd", "utf-8-sig"),
        ("", "utf-16-be"),
    ],
)
def test_the_bytes_decide_the_encoding_and_not_the_declaration(opened, declared, real):
    text = f'<?xml version="1.0" encoding="{declared}"?>\r\n{BODY}'
    assert figures(opened(text.encode(real))) == WHOLE


def test_log_lines_around_the_document_are_counted(opened):
    trace = opened(f'starting <now>\n\nwarning: 3 & 4\n<?xml version="1.0"?>\n{BODY}done\n')
    assert (figures(trace), notices(trace)) == (WHOLE, {"heading_lines": 2, "trailing_text": 1})


def test_a_second_document_makes_the_trace_incomplete(opened):
    trace = opened(BODY + BODY)
    assert figures(trace) == WHOLE and not trace.complete


def test_an_embedded_dtd_is_passed_over(opened):
    assert figures(opened(f"<!DOCTYPE PROFILE [<!-- <a> --><!ELEMENT M EMPTY>]>\n{BODY}")) == WHOLE


def test_an_outside_dtd_is_not_loaded(opened, tmp_path):
    (tmp_path / "broken.dtd").write_text("<!this would stop a parser")
    trace = opened(f'<!DOCTYPE PROFILE SYSTEM "{tmp_path}/broken.dtd">\n{BODY}')
    assert figures(trace) == WHOLE and trace.complete


@pytest.mark.parametrize("entity", ['e "text"', 'e SYSTEM "beside.txt"', '% e "text"'])
def test_entities_are_refused(opened, entity):
    with pytest.raises(TimeloomError, match="never expanded"):
        opened(f"<!DOCTYPE PROFILE [<!ENTITY {entity}>]>\n" + BODY.replace("last", "&e;"))


def test_a_cut_keeps_what_came_before_and_no_half_figure(opened):
    trace = opened(BODY[: BODY.index('40"') + 1])
    assert (figures(trace), notices(trace)) == ({"café<T>": 3}, {"cut_short": 1})


def test_a_fault_is_reported_with_the_files_own_line(opened):
    trace = opened("a log line\n" + BODY.replace("last", "a & b"))
    assert figures(trace) == {"café<T>": 3}
    assert notices(trace)["malformed_xml"] == 6 and not trace.complete
    with pytest.raises(DamagedError, match="line 1"):
        opened("<PROFILE version=3>")


def test_control_characters_are_replaced(opened):
    trace = opened(BODY.replace("last", "la\x1bst"))
    assert figures(trace)["la\ufffdst"] == 40 and notices(trace) == {"xml_characters": 1}


def test_nesting_is_limited(opened):
    with pytest.raises(TimeloomError, match="levels deep"):
        opened("<PROFILE>" + "<G>" * DEEPEST)


def test_other_xml_is_not_claimed(opened):
    with pytest.raises(UnknownFormatError):
        opened(f'<?xml version="1.0"?>\n<settings>\n{BODY}</settings>')
