import struct

import pytest
from reports import figures, notices, opener

from timeloom.formats.base.errors import TimeloomError

opened = opener()

EXPERIMENT = """<?xml version="1.0"?>
<HPCToolkitExperiment version="2.2"><Header n="app"/><SecCallPathProfile i="0" n="app"><SecHeader>
<MetricTable>
<Metric i="0" n="CPUTIME (usec):Sum (I)" t="inclusive"/>
<Metric i="1" n="CPUTIME (usec):Sum (E)" t="exclusive"/>
</MetricTable>
<MetricDBTable><MetricDB i="1" n="CPUTIME (usec) (E)" t="exclusive" db-id="1"/></MetricDBTable>
<LoadModuleTable><LoadModule i="1" n="/bin/app"/></LoadModuleTable>
<FileTable><File i="1" n="app.c"/><File i="2" n="inline.h"/></FileTable>
<ProcedureTable><Procedure i="1" n="main"/><Procedure i="2" n="_Z4stepi"/>
<Procedure i="3" n="&lt;inline&gt;"/>
</ProcedureTable></SecHeader>
<SecCallPathProfileData><M n="0" v="1e+02"/>
<PF i="2" n="1" lm="1" f="1" l="1"><M n="0" v="100"/><M n="1" v="10"/>
 <C i="3" l="2"><M n="0" v="90"/>
  <PF i="4" n="2" lm="1" f="1" l="5"><M n="0" v="90"/><M n="1" v="90"/>
   <S i="5" l="6"><M n="0" v="30"/><M n="1" v="30"/></S>
   <Pr i="6" n="3" f="2"><M n="1" v="60"/><L i="7"><M n="1" v="60"/>
    <S i="8" l="9"><M n="0" v="60"/><M n="1" v="60"/></S>
   </L></Pr>
</PF></C></PF></SecCallPathProfileData></SecCallPathProfile></HPCToolkitExperiment>
"""
OWN = {"main": 10_000, "step(int)": 90_000}

FLAT = """<PROFILE version="3.0"><PROFILEHDR/><PROFILEPARAMS><TARGET name="app"/><METRICS>
<METRIC shortName="0" nativeName="PAPI_TOT_CYC" period="1000"/>
<METRIC shortName="1" nativeName="WALLCLK" period="1" units="ms"/>
</METRICS></PROFILEPARAMS><PROFILESCOPETREE><PGM n="app"><LM n="/bin/app"><F n="app.c">
<P n="f" b="1"><M n="0" v="1000"/><S b="2"><M n="0" v="2e+03"/><M n="1" v="1.5"/></S></P>
<P n="g"><L b="4"><S b="5"><M n="0" v="4000"/></S></L></P>
<P n="f" b="7"><S b="7"><M n="0" v="5000"/></S></P>
</F></LM></PGM></PROFILESCOPETREE></PROFILE>
"""


def write_thread(folder, rank, exclusive):
    rows = [struct.pack(">dd", 0, exclusive.get(node, 0)) for node in range(1, 9)]
    header = b"HPCPROF-metricdb__00.10b" + struct.pack(">II", 8, 2)
    (folder / f"1.app-{rank:06}-000-a8c0-70-0.metric-db").write_bytes(header + b"".join(rows))


def test_loops_and_inlined_code_count_once_with_their_frame(opened):
    trace = opened(EXPERIMENT)
    assert figures(trace, "CPUTIME (usec)") == OWN
    assert figures(trace, column="inclusive")["main"] == 100_000
    assert figures(trace, by="line", key="file") == {None: 10_000, "app.c": 30_000, "inline.h": 60_000}
    assert not figures(trace, column="calls") and not notices(trace)


def test_a_frame_whose_value_leaves_out_its_inlined_code_still_gets_it(opened):
    assert figures(opened(EXPERIMENT.replace('<M n="1" v="90"/>', '<M n="1" v="30"/>'))) == OWN


def test_metric_db_files_give_each_rank_its_share(opened, tmp_path):
    write_thread(tmp_path, 0, {2: 10, 4: 30, 5: 30})
    write_thread(tmp_path, 1, {4: 60, 8: 60})
    trace = opened(EXPERIMENT)
    assert figures(trace) == OWN
    assert figures(trace, by="thread", key="rank") == {0: 40_000, 1: 60_000}


def test_with_a_rank_missing_the_sums_are_used(opened, tmp_path):
    write_thread(tmp_path, 1, {4: 60, 8: 60})
    trace = opened(EXPERIMENT)
    assert (figures(trace), notices(trace)) == (OWN, {"hpctoolkit_threads": 1})


def test_statistics_are_left_out_and_threads_columns_are_threads(opened):
    more = '<Metric i="2" n="CPUTIME (usec):Max (E)"/><Metric i="3" n="misses.[4,1] (E)"/></MetricTable>'
    text = EXPERIMENT.replace("</MetricTable>", more).replace("</S>", '<M n="2" v="7"/><M n="3" v="2"/></S>')
    trace = opened(text)
    assert figures(trace) == OWN and notices(trace) == {"hpctoolkit_statistics": 1}
    assert figures(trace, "misses", by="thread", key="rank") == {4: 4}


def test_a_total_that_the_statements_miss_is_reported(opened):
    assert not opened(EXPERIMENT.replace("1e+02", "2e+02")).complete


@pytest.mark.parametrize(
    "content",
    [EXPERIMENT.replace('"2.2"', '"4.0"').replace("<M ", "<NV "), b"HPCTOOLKITmeta\4\0" + bytes(99)],
)
def test_a_database_with_its_values_elsewhere_is_refused(opened, content):
    with pytest.raises(TimeloomError, match=r"profile\.db"):
        opened(content)


def test_a_flat_procedure_that_opens_twice_adds_up(opened):
    trace = opened(FLAT)
    assert figures(trace) == {"f": 8000, "g": 4000}
    assert figures(trace, column="exclusive_samples") == {"f": 8, "g": 4}
    assert figures(trace, by="line", key="line") == {None: 1000, 2: 2000, 5: 4000, 7: 5000}
    assert figures(trace, "WALLCLK") == {"f": 1_500_000}
    assert not figures(trace, column="inclusive")


def test_a_flat_value_that_is_no_number_is_counted(opened):
    trace = opened(FLAT.replace("4000", "nan"))
    assert (figures(trace), notices(trace)) == ({"f": 8000}, {"bad_figures": 1})


@pytest.mark.filterwarnings("error")
def test_a_metric_db_that_claims_more_rows_than_it_has_is_passed_over(opened, tmp_path):
    header = b"HPCPROF-metricdb__00.10b" + struct.pack(">II", 2**32 - 1, 2**32 - 1)
    (tmp_path / "1.app-000000-000-a8c0-70-0.metric-db").write_bytes(header + bytes(128))
    trace = opened(EXPERIMENT)
    assert (figures(trace), notices(trace)) == (OWN, {"hpctoolkit_threads": 1})
