"""`timeloom serve` as a process: uploads, limits, the token and TLS."""

import asyncio
import json
import os
import re
import shutil
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import h5py
import pushing
import pytest
from support import require, run, timeloom
from team import Server, eventually, route_of, write_run

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.query.trace import Trace
from timeloom.services.push.sending import Endpoint, PushError, Rejected, push
from timeloom.services.team.application import Application
from timeloom.services.team.folder import Folder
from timeloom.services.team.labels import chosen_by, label_search
from timeloom.services.team.limits import Limits
from timeloom.services.team.state import Team
from timeloom.viewer.app.queries import Queries
from timeloom.viewer.app.server import Viewer
from timeloom.web.listening import Listening

UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team") / "new" / "runs"
    with Server(folder, "--max-upload", "5MB", "--upload-rate", 10_000) as server:
        yield server
    assert (server.process.returncode, server.stdout) == (0, "")
    assert server.token not in server.stderr


@pytest.fixture
def trace(tmp_path):
    """Its content is this test's alone."""
    return write_run(tmp_path / "run.h5", name=tmp_path.name)


def test_an_upload_is_stored_once_and_comes_back_whole(server, trace):
    body = trace.read_bytes()
    status, answer = server.put(body, workload="once", version="1")
    assert (status, answer["url"]) == (201, f"{server.root}/runs/{answer['id']}")
    files = server.files()
    assert server.put(body, "other.h5", workload="once", version="1") == (200, answer)
    assert server.put(body, workload="once", version="2")[0] == 201
    assert server.files() == files
    assert sorted(run["labels"]["version"] for run in server.runs("workload=once")) == ["1", "2"]
    assert server.ask(f"/runs/{answer['id']}/download").body == body


def test_uploads_of_one_trace_at_once_make_one_run(server, trace):
    with ThreadPoolExecutor(6) as senders:
        answers = list(senders.map(server.put, [trace.read_bytes()] * 6))
    assert sorted(status for status, _ in answers) == [200] * 5 + [201]
    assert len({answer["id"] for _, answer in answers}) == 1


def test_what_is_not_a_whole_trace_is_refused_and_leaves_nothing(server, trace):
    body, files = trace.read_bytes(), server.files()
    with h5py.File(trace) as file:
        chunk = file["events/code"].id.get_chunk_info(0)
    rotten = bytearray(body)
    rotten[chunk.byte_offset + chunk.size - 1] ^= 1
    cases = [(b"", "empty"), (b"a;b 1\n", "not a trace"), (body[:-500], "damaged"), (rotten, "damaged")]
    for sent, cause in cases:
        status, answer = server.put(bytes(sent), "mine.h5")
        assert status == 400
        assert re.match(f"mine.h5 is {cause}", answer["error"])
    for route, cause in [
        (route_of(b"other"), "SHA-256"),
        ("/api/runs/abc", "SHA-256"),
        (route_of(body) + "&label=bare", "NAME=VALUE"),
    ]:
        response = server.ask(route, "PUT", body)
        assert response.status == 400
        assert cause in json.loads(response.body)["error"]
    assert server.files() == files


def test_an_uploaded_name_cannot_leave_the_folder(server, tmp_path):
    names = ["../../../up.h5", str(tmp_path / "absolute.h5"), "..", "..\\up", ".hidden", "a\0\n", "é" * 999]
    for index, name in enumerate(names):
        before = set(server.files())
        body = write_run(tmp_path / f"{index}.h5", 100 + index, "named").read_bytes()
        assert server.put(body, name)[0] == 201
        (stored,) = set(server.files()) - before
        assert stored.parent == server.folder / "uploads"
        assert re.fullmatch(r"\w[\w.-]*\.h5", stored.name, re.ASCII)


def test_a_large_or_unadmitted_upload_is_refused_before_its_body(server):
    for length in (5_000_001, 10**12):
        with closing(server.begin(route_of(b""), length)) as connection:
            response = connection.getresponse()
            assert response.status == 413
            assert "--max-upload" in json.loads(response.read())["error"]
    assert server.put(bytes(8_000_000))[0] == 413  # A client that listens only after sending hears it too.
    assert server.ask(route_of(b""), "PUT", headers={"Content-Length": str(10**12)}).status == 403
    assert (
        server.ask(route_of(b""), "PUT", headers=server.bearer | {"Transfer-Encoding": "chunked"}).status
        == 411
    )


def test_a_client_that_goes_leaves_nothing(server):
    files = server.files()
    with closing(server.begin(route_of(b""), 1_000_000)) as connection:
        connection.send(bytes(100_000))
        eventually(lambda: server.files() != files)
    eventually(lambda: server.files() == files)


def test_a_server_killed_during_an_upload_keeps_no_half_and_takes_the_retry(tmp_path, trace):
    body, folder, options = trace.read_bytes(), tmp_path / "runs", ("--token-file", tmp_path / "token")
    with Server(folder, *options) as first, closing(first.begin(route_of(body), len(body))) as connection:
        connection.send(body[:-1])
        eventually(lambda: any(path.stat().st_size for path in first.files()))
        first.process.kill()
        first.process.wait()
    assert [path.suffix for path in first.files()] == [".part"]
    assert (tmp_path / "token").stat().st_mode & 0o777 == 0o600
    with Server(folder, *options, "--uploads-at-once", 1) as second:
        assert second.token == first.token
        assert (second.files(), second.runs()) == ([], [])
        with closing(second.begin(route_of(body), len(body))) as connection:
            eventually(second.files)
            other = second.ask(route_of(body), "PUT", body)
            assert (other.status, other.headers["Retry-After"]) == (429, "2")
            connection.send(body)
            assert connection.getresponse().status == 201
        assert [path.read_bytes() for path in second.files()] == [body]
    assert first.token not in first.stderr + second.stderr


def test_an_upload_that_was_moved_in_just_before_a_kill_keeps_its_labels(tmp_path, trace, monkeypatch):
    def killed(*_):
        shutil.copytree(tmp_path / "runs", tmp_path / "as-left")
        raise TimeloomError("the disk is full.")

    with closing(Folder(tmp_path / "runs")) as folder:
        monkeypatch.setattr(folder.catalogue, "enter", killed)
        with pytest.raises(TimeloomError, match="full"):
            folder.keep(trace.rename(folder.new_part()), "run.h5", {"version": "7"})
        assert list(folder.path.rglob("*.h5")) == []
    with closing(Folder(tmp_path / "as-left")) as folder:
        folder.search(threading.Event())
        (kept,) = folder.catalogue.runs().runs
        assert (kept.labels["version"], folder.holds(kept)) == ("7", True)


@pytest.mark.parametrize("tls", [False, True])
def test_a_push_that_is_cut_off_still_hears_the_reason(tmp_path, tls):
    with (large := tmp_path / "large.h5").open("wb") as stream:
        stream.truncate(100_000_000)
    pem, key = pushing.certificate(tmp_path) if tls else (None, None)
    with Server(tmp_path / "runs", "--max-upload", "1MB", *["--certificate", pem, "--key", key] * tls) as own:
        with pytest.raises(Rejected, match=r"413: the trace has 100 MB, and the limit is 1\.00 MB"):
            push(large, Endpoint.of(own.url, ca_file=pem), {}, patience=0)
        with pytest.raises(PushError, match="refused the token"):
            push(large, Endpoint.of(f"{own.root}/?token=wrong", ca_file=pem), {}, patience=0)


def test_a_folder_has_one_server_at_a_time(server):
    with pytest.raises(TimeloomError, match="another server"):
        Folder(server.folder)


def test_copied_files_are_found_and_followed(server, trace, tmp_path):
    copied = server.folder / "copied"
    copied.mkdir()
    (copied / "notes.h5").write_text("no trace")
    (copied / "link.h5").symlink_to(write_run(tmp_path / "outside.h5", 77))
    shutil.copy(trace, copied / "first.h5")
    (found,) = eventually(lambda: server.runs("copied/"))
    eventually(lambda: "copied/notes.h5 is not a trace" in server.ask("/").text)
    (copied / "first.h5").rename(copied / "moved.h5")
    assert [run["id"] for run in eventually(lambda: server.runs("moved.h5"))] == [found["id"]]
    write_run(tmp_path / "another.h5", 78).replace(copied / "moved.h5")
    eventually(lambda: len(server.runs("copied/")) == 2)
    for route in ("/runs/{}/download", "/view/{}/"):
        response = server.ask(route.format(found["id"]))
        assert response.status == 400
        assert "is not in the server" in response.text
    assert server.ask(f"/runs/{found['id']}").status == 200


def test_a_bad_address_gets_a_sentence(server):
    for route, status, words in [
        ("/runs/999999", 404, "no run 999999"),
        ("/view/999999/", 404, "no run 999999"),
        ("/nowhere", 404, "no such page"),
        ("/?page=0", 400, "whole number"),
        ("/compare?base=x&new=1", 400, "not a list of runs"),
        ("/fleet?q=%ff%22absent", 200, "No run in the catalogue fits"),
        ("/history?figure=odd", 200, "cannot go by"),
    ]:
        response = server.ask(route)
        assert (response.status, words in response.text) == (status, True), route


@pytest.mark.parametrize("name", ["build type", "user's", "plain"])
def test_the_link_of_a_label_searches_for_that_label(name):
    which = chosen_by(label_search(name, "a b"), lambda *_: False)
    assert (which.labels, which.search) == ({name: "a b"}, "")


def test_a_labels_value_of_several_words_needs_no_quotes(server, trace):
    run = server.put(trace.read_bytes(), workload="words", compiler="gcc 12", flags="O2")[1]["id"]
    for search in ("compiler=gcc 12", "compiler=gcc 12 words flags=O2", "flags=O2 gcc", "compiler='gcc 12'"):
        assert [each["id"] for each in server.runs(search)] == [run]
    assert server.runs("compiler=gcc 13") == []


def test_a_run_that_is_named_twice_is_no_repeat_of_itself(server, trace):
    run = server.put(trace.read_bytes())[1]["id"]
    answer = server.ask(f"/view/{run},{run}/base/{run},{run}/")
    assert answer.headers["Location"] == f"/view/{run}/base/{run}/"


def _patterns(router):
    for rule in router.rules:
        if hasattr(rule.target, "rules"):
            yield from _patterns(rule.target)
        else:
            yield rule.matcher.regex


def _example(pattern, run):
    """A path that the pattern matches: each group becomes the run's number, or else a likely word."""
    shape, depth = "", 0
    for character in pattern.pattern.rstrip("$"):
        depth += character == "("
        shape += "" if depth else character
        depth -= character == ")"
        shape += "@" if character == ")" and not depth else ""
    shape = shape.replace("@?", "").replace(".*", "@").replace("\\", "").replace("?", "")
    paths = (shape.replace("@", word) for word in (str(run), "/x", *("a" * n for n in range(1, 65))))
    return next(path for path in paths if path.startswith("/") and pattern.match(path))


def test_every_rule_of_the_application_and_its_viewers_needs_the_token(server, trace, tmp_path):
    number = server.put(trace.read_bytes())[1]["id"]

    async def paths():
        with closing(Listening().bind()) as listener:
            team = Team(tmp_path, listener, Limits())
            try:
                own = [_example(each, number) for each in _patterns(Application(team).default_router)]
                viewer = Viewer(Queries(opened), listener)
                inner = [_example(each, number) for each in _patterns(viewer.routes.default_router)]
                await viewer.close()
                return own + [f"/view/{number}{path}" for path in inner]
            finally:
                await team.close()

    with Trace(trace) as opened:
        routes = asyncio.run(paths())
    assert {"/", "/agents", f"/api/runs/{number}", f"/view/{number}/ws"} <= set(routes)
    assert server.ask(f"/view/{number}/").status == 200
    asset = f"/view/{number}/app/main.js"
    assert server.ask(asset).status == 200
    name = server.ask("/").headers["Set-Cookie"].partition("=")[0]
    wrong = {"Cookie": f"{name}=guess", "Authorization": "Bearer guess"}
    for route in [*routes, asset]:
        tries = [(method, "", {}) for method in ("GET", "HEAD", "POST", "PUT", "DELETE")]
        for method, query, headers in [*tries, ("GET", "?token=%ff&token=", wrong), ("GET", "", UPGRADE)]:
            response = server.ask(route + query, method, headers=headers)
            assert (response.status, response.headers["Set-Cookie"]) == (403, None), (method, route)


def test_the_cookie_changes_nothing_for_another_site(server, trace):
    page = server.ask(f"/?token={server.token}", headers={})
    assert server.token not in page.text
    cookie, body = {"Cookie": page.headers["Set-Cookie"].partition(";")[0]}, trace.read_bytes()
    assert server.ask("/fleet", headers=cookie).status == 200
    for site in ({}, {"Origin": "null"}, {"Origin": "http://127.0.0.1"}, {"Sec-Fetch-Site": "same-site"}):
        assert server.ask(route_of(body), "PUT", body, cookie | site).status == 403
    assert server.ask(route_of(body), "PUT", body, cookie | {"Origin": server.root}).status == 201


def test_with_tls_it_takes_a_push_and_limits_the_rate(tmp_path, trace):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    run(
        require("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
        "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate,
    )  # fmt: skip
    options = "--certificate", certificate, "--key", key, "--upload-rate", 1
    environment, tls = (
        os.environ | {"TIMELOOM_TOKEN": "a+b/c=;0123456789"},
        ssl.create_default_context(cafile=certificate),
    )
    with Server(tmp_path / "runs", *options, tls=tls, env=environment) as server:
        assert server.url == f"https://127.0.0.1:{server.port}/?token=a%2Bb%2Fc%3D%3B0123456789"
        server.bearer = {"Authorization": "Bearer a+b/c=;0123456789"}
        assert push(trace, Endpoint.of(server.url, ca_file=certificate), {}) == f"{server.root}/runs/1"
        # Slow attempts would each earn their place, so some of several must be refused, not a given one.
        again = [server.ask(route_of(b""), "PUT", b"") for _ in range(3)]
        assert any(each.status == 429 and 0 < int(each.headers["Retry-After"]) <= 60 for each in again)
        cookie = server.ask("/").headers["Set-Cookie"]
        assert "Secure" in cookie
        assert server.ask("/runs/1", headers={"Cookie": cookie.partition(";")[0]}).status == 200
        assert server.ask("/runs/1", headers={}).status == 403
        server.tls = None
        with pytest.raises(ConnectionError):
            server.ask("/")
    assert "a%2Bb" not in server.stderr
    assert "a+b" not in server.stderr
    with pytest.raises(TimeloomError, match="no certificate with its key"):
        Listening(certificate=certificate).bind()
    with pytest.raises(TimeloomError, match="--certificate too"):
        Listening(key=key).bind()


@pytest.mark.parametrize("verb", ["serve", "agent"])
@pytest.mark.parametrize("token", ["x", "secret", "a" * 40, "password" * 3])
def test_a_token_that_is_easy_to_guess_starts_no_server(tmp_path, verb, token):
    (tmp_path / "token").write_text(token)
    folder = [*["--folder"] * (verb == "agent"), tmp_path / "runs"]
    done = timeloom(verb, *folder, "--token-file", tmp_path / "token", status=2, timeout=60)
    assert (done.stdout, "too easy to guess" in done.stderr) == ("", True)


def test_an_empty_token_file_starts_no_server(tmp_path):
    (tmp_path / "token").write_text("\n")
    done = timeloom("serve", tmp_path / "runs", "--token-file", tmp_path / "token", status=2)
    assert (done.stdout, "holds no token" in done.stderr) == ("", True)
