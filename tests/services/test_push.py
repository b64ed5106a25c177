import os
import shlex
import signal
import subprocess
import sys
import time
import tracemalloc
from email.utils import formatdate

import pytest
from pushing import TOKEN, certificate, mock_server
from support import TIMELOOM, timeloom

from timeloom.commands.push_options import labels_to_send
from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.masking import masked_command
from timeloom.formats.query.trace import Trace
from timeloom.services.push.delivery import Delivery
from timeloom.services.push.sending import Endpoint, PushError, Rejected, Unavailable, push


@pytest.fixture(autouse=True)
def no_tokens(monkeypatch):
    monkeypatch.delenv("TIMELOOM_TOKEN", raising=False)
    monkeypatch.setattr("timeloom.formats.base.masking._remembered", set())


@pytest.fixture
def file(tmp_path):
    (tmp_path / "a b.h5").write_bytes(os.urandom(100_000))
    return tmp_path / "a b.h5"


def test_a_push_is_retried_with_longer_pauses_until_the_server_is_up(file):
    with mock_server(up=False) as server:
        pauses = []

        def sleep(seconds):
            pauses.append(seconds)
            if len(pauses) == 4:
                server.start()

        page = push(file, Endpoint.of(server.url), {"version": "1&2=3"}, 3600, sleep=sleep)
    assert page == f"{server.root}/runs/1"
    assert server.stored == [([("name", "a b.h5"), ("label", "version=1&2=3")], file.read_bytes())]
    assert len(pauses) == 4 and pauses == sorted(pauses) and pauses[3] >= 4 * pauses[0]


def test_retry_after_is_honoured_in_seconds_and_as_a_date(file):
    date = formatdate(time.time() + 2000, usegmt=True)
    with mock_server((429, {"Retry-After": "7"}, {}), (503, {"Retry-After": date}, {})) as server:
        pauses = []
        push(file, Endpoint.of(server.url), {}, 3600, sleep=pauses.append)
    assert 7 < pauses[0] < 8 and 1000 < pauses[1] < 2001 and len(server.stored) == 1


def test_a_wait_beyond_the_patience_is_not_begun(file):
    with mock_server((429, {"Retry-After": "3600"}, {})) as server, pytest.raises(Unavailable, match="429"):
        push(file, Endpoint.of(server.url), {}, 60, sleep=pytest.fail)


@pytest.mark.parametrize(
    ("status", "kind", "words"),
    [(403, PushError, "refused the token"), (413, Rejected, "bad HIDDEN"), (200, PushError, "did not say")],
)
def test_a_refusal_is_final_and_does_not_repeat_the_token(file, status, kind, words):
    with mock_server((status, {}, {"error": f"bad {TOKEN}"})) as server:
        endpoint = Endpoint.of(server.url)
        with pytest.raises(kind, match=words) as caught:
            push(file, endpoint, {}, sleep=pytest.fail)
    assert TOKEN not in f"{caught.value} {endpoint} {endpoint!r}"


def test_a_redirect_is_not_followed(file):
    with mock_server() as other, mock_server((307, {"Location": other.url}, {})) as server:
        with pytest.raises(PushError, match="redirect"):
            push(file, Endpoint.of(server.url), {})
        assert not other.stored


def test_a_large_file_is_streamed(tmp_path):
    with (large := tmp_path / "large.h5").open("wb") as stream:
        stream.truncate(40_000_000)

    with mock_server() as server:

        class Counting(server.RequestHandlerClass):
            def do_PUT(self):
                for _ in range(400):
                    assert len(self.rfile.read(100_000)) == 100_000
                self.answer(201, {}, {"url": "/runs/1"})

        server.RequestHandlerClass, endpoint = Counting, Endpoint.of(server.url)
        tracemalloc.start()
        try:
            push(large, endpoint, {})
            assert tracemalloc.get_traced_memory()[1] < 10_000_000
        finally:
            tracemalloc.stop()


def test_a_certificate_must_be_trusted(file, tmp_path, monkeypatch):
    files = certificate(tmp_path)
    with mock_server(tls=files) as server:
        with pytest.raises(PushError, match="not trusted"):
            push(file, Endpoint.of(server.url), {}, sleep=pytest.fail)
        assert not server.stored
        push(file, Endpoint.of(server.url, ca_file=files[0]), {})
        monkeypatch.setenv("SSL_CERT_FILE", str(files[0]))
        push(file, Endpoint.of(server.url), {})
    assert len(server.stored) == 2


@pytest.mark.parametrize(
    "start",
    ["", "127.0.0.1:1/?", "ftp://127.0.0.1/?", "http:///?", "http://127.0.0.1:x/?", "http://[::1/?",
     "http://a:b@127.0.0.1/?", "http://127.0.0.1/a b?", "http://127.0.0.1/&", "http://a..b/?"],
)  # fmt: skip
def test_a_malformed_url_is_refused_without_being_quoted(start):
    with pytest.raises(TimeloomError, match="malformed") as caught:
        Endpoint.of(f"{start}token={TOKEN}")
    assert TOKEN not in str(caught.value)


def test_the_token_is_the_urls_then_the_files_then_the_environments(tmp_path, monkeypatch):
    with pytest.raises(TimeloomError, match="token is missing"):
        Endpoint.of("http://127.0.0.1:1")
    (tmp_path / "token").write_text("filed\n")
    monkeypatch.setenv("TIMELOOM_TOKEN", "inherited")
    assert Endpoint.of("http://127.0.0.1:1/?token=a%2Bb", tmp_path / "token").token == "a+b"
    assert Endpoint.of("http://127.0.0.1:1", tmp_path / "token").token == "filed"
    assert Endpoint.of("http://127.0.0.1:1").token == "inherited"


@pytest.mark.parametrize("pairs", [["version"], ["=1"], ["a=1", "a=2"], ["a=\udcff"]])
def test_bad_labels_are_refused(pairs):
    with pytest.raises(TimeloomError, match="label"):
        labels_to_send(pairs)


def test_command_lines_lose_tokens_and_nothing_else(monkeypatch):
    monkeypatch.setenv("TIMELOOM_TOKEN", "make")
    words = ["cmake", "--key=make", f"http://h/?a=1&token={TOKEN}&b=2", f"x{TOKEN}", "TIMELOOM_TOKEN=abc"]
    assert masked_command(words) == [
        "cmake", "--key=HIDDEN", "http://h/?a=1&token=HIDDEN&b=2", "xHIDDEN", "TIMELOOM_TOKEN=HIDDEN"
    ]  # fmt: skip


def test_a_rejected_file_does_not_stop_the_others(file):
    pages, said = [], []
    with mock_server((400, {}, {"error": "not a trace"})) as server:
        assert not Delivery(Endpoint.of(server.url), {}, 0).send([file, file], pages.append, said.append)
    assert pages == [f"{server.root}/runs/1"] and "not a trace" in said[0]


def test_a_malformed_url_is_refused_before_the_program_runs(tmp_path):
    done = timeloom(
        "record", "--push", f"nowhere?token={TOKEN}", "--", "touch", "ran", cwd=tmp_path, status=2
    )
    assert not list(tmp_path.iterdir()) and TOKEN not in done.stderr


def test_a_failed_push_keeps_the_trace_and_the_status_and_the_token_is_nowhere(tmp_path):
    script = "env; exit 7"
    with mock_server(up=False) as server:
        environment = os.environ | {"TIMELOOM_TOKEN": TOKEN, "OMPI_ARGV": f"record --push {server.url}"}
        options = ["--push", server.root, "--push-patience", "0", "--label", "team=a b", "-o", "run.h5"]
        command = ["sh", "-c", script, server.url, TOKEN]
        done = timeloom(
            "record", *options, "--", *command, cwd=tmp_path, env=environment, status=7, errors="replace"
        )
        assert "OMPI_ARGV=" in done.stdout and "TIMELOOM_TOKEN" not in done.stdout
        assert TOKEN not in done.stdout + done.stderr
        with Trace(tmp_path / "run.h5") as trace:
            assert trace.run.command[3:] == [f"{server.root}/?token=HIDDEN", "HIDDEN"]
            assert TOKEN not in repr(trace.run)
        advice = shlex.split(done.stderr.partition("later with `timeloom")[2].partition("`")[0])
        timeloom(*advice, "--patience", "0", env=environment, status=1)
        server.start()
        assert timeloom(*advice, env=environment).stdout == f"{server.root}/runs/1\n"
    assert server.stored == [
        ([("name", "run.h5"), ("label", "team=a b")], (tmp_path / "run.h5").read_bytes())
    ]


@pytest.mark.parametrize(("options", "count"), [(["--repeat", 2, "-o"], 2), (["--session-dir"], 1)])
def test_record_pushes_repeats_and_ranks(tmp_path, options, count):
    with mock_server((503, {}, {})) as server:
        done = timeloom(
            "record", "--push", server.url, "--push-patience", "1h", *options, tmp_path, "--", "true"
        )
    assert [body for _, body in server.stored] == [path.read_bytes() for path in sorted(tmp_path.iterdir())]
    assert done.stderr.count("pushed: ") == len(server.stored) == count


def test_sigterm_during_the_retries_leaves_the_status_and_the_advice(tmp_path):
    with mock_server(up=False) as server:
        command = [TIMELOOM, "record", "--push", server.url, "--push-patience", "1h", "--"]
        command += [sys.executable, "-c", "exit(3)"]
        with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
            assert any("Trying again" in line for line in process.stderr)
            process.send_signal(signal.SIGTERM)
            assert "timeloom push" in process.stderr.read()
    assert process.returncode == 3
