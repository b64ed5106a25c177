"""`timeloom view` as a process and as an HTTP server."""

import http.client
import json
import re
import socket
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from browser import Viewer
from drawn import write_woven
from support import timeloom

from timeloom.formats.base.errors import DamagedError
from timeloom.viewer.app.channel import respond

ROUTES = ["/", "/ws", "/app/main.js", "/bokeh/js/bokeh.min.js"]
BOKEH_ROUTES = ["/static/js/bokeh.min.js", "/autoload.js", "/metadata", "/favicon.ico"]
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    return write_woven(tmp_path_factory.mktemp("server") / "woven.h5")


@pytest.fixture(scope="module")
def viewer(trace):
    with Viewer(trace, "--port", 0) as viewer:
        yield viewer


def get(viewer, path, headers=None):
    connection = http.client.HTTPConnection("127.0.0.1", viewer.port, timeout=120)
    connection.request("GET", path, headers=headers or {})
    response = connection.getresponse()
    response.text = response.read().decode()
    connection.close()
    return response


def log_in(viewer):
    page = get(viewer, f"/?{urlsplit(viewer.url).query}")
    assert page.status == 200
    return page, {"Cookie": page.headers["Set-Cookie"].partition(";")[0]}


@pytest.mark.parametrize("route", ROUTES + BOKEH_ROUTES)
def test_every_route_refuses_a_request_without_the_token(viewer, route):
    name = log_in(viewer)[1]["Cookie"].partition("=")[0]
    for query, headers in [("", {}), ("?token=", {}), ("?token=%ff", {}), ("", {"Cookie": f"{name}=guess"})]:
        response = get(viewer, route + query, headers)
        assert response.status == 403
        assert "needs its token" in response.text
        assert "Set-Cookie" not in response.headers


def test_the_token_becomes_a_cookie_that_scripts_cannot_read(viewer):
    page, cookie = log_in(viewer)
    assert "HttpOnly" in page.headers["Set-Cookie"]
    assert [get(viewer, route, cookie).status for route in ROUTES if route != "/ws"] == [200] * 3
    assert {get(viewer, route, cookie).status for route in BOKEH_ROUTES} == {404}


def test_the_websocket_needs_the_token_and_our_own_origin(viewer):
    page, cookie = log_in(viewer)
    session = re.search(r'name="bokeh-session" content="([^"]+)"', page.text)[1]
    upgrade = UPGRADE | {"Sec-WebSocket-Protocol": f"bokeh, {session}"}
    ours, other = ({"Origin": f"http://127.0.0.1:{port}"} for port in (viewer.port, viewer.port + 1))
    assert get(viewer, "/ws", upgrade | ours).status == 403
    assert get(viewer, "/ws", upgrade | other | cookie).status == 403
    assert get(viewer, "/ws", upgrade | ours | cookie).status == 101


def test_it_listens_on_the_loopback_address_alone(viewer):
    lines = [
        line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()
    ]
    listening = [words[1] for words in lines if words[3] == "0A" and words[1].endswith(f":{viewer.port:04X}")]
    assert listening == [f"0100007F:{viewer.port:04X}"]


def test_ctrl_c_ends_it_quietly(trace):
    with Viewer(trace) as viewer:
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[\w-]{32}", viewer.url)
    assert (viewer.process.returncode, viewer.stdout) == (0, "")
    assert all(line.startswith("timeloom: ") for line in viewer.stderr.splitlines())


def test_a_busy_port_is_named_with_a_remedy(trace):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = timeloom("view", trace, "--no-browser", "--port", port, status=2)
    assert done.stdout == ""
    assert f"port {port}: it is in use" in done.stderr
    assert "--port 0" in done.stderr


def test_a_file_that_is_no_trace_starts_no_server(tmp_path):
    (tmp_path / "notes.txt").write_text("not a trace")
    done = timeloom("view", tmp_path / "notes.txt", "--no-browser", status=2)
    assert done.stdout == ""
    assert "notes.txt" in done.stderr


@pytest.mark.parametrize(
    ("error", "said"), [(DamagedError("it is cut."), "it is cut."), (KeyError(), "KeyError")]
)
def test_a_query_that_fails_is_still_answered(error, said):
    def query(question):
        raise error

    assert said in json.loads(respond(query, "{}")[0])["error"]
