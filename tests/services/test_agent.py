"""Real agents. They sample only processes that these tests start."""

import itertools
import json
import os
import secrets
import signal
import ssl
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from browser import PATIENCE, launched
from playwright.sync_api import expect
from pushing import TOKEN, certificate, eventually, mock_server
from sampling import plan_for
from support import TIMELOOM, lacking, require
from tornado.httputil import HTTPServerRequest, RequestStartLine

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.query.trace import Trace
from timeloom.services.agent import child
from timeloom.services.agent import server as agent_server
from timeloom.services.agent.link import answer
from timeloom.services.agent.outbox import Outbox
from timeloom.services.agent.processes import Running, checked, processes
from timeloom.services.agent.schedule import Schedule
from timeloom.services.agent.work import Agent
from timeloom.web.errors import Refused

AWKWARD = "<b id=x>\"a'&"


@contextmanager
def started(*command, **options):
    with subprocess.Popen([str(word) for word in command], stdin=subprocess.PIPE, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def shell(folder, name, script="read line", *arguments):
    """A shell under another name, as an agent lists it."""
    (folder / name).symlink_to(require("sh"))
    with started(folder / name, "-c", f"echo; {script}", *arguments, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield next(each for each in processes(os.geteuid()) if each.pid == process.pid)
        assert process.poll() is None


@contextmanager
def serving(log, *arguments):
    """A server's URL. It must end cleanly on SIGTERM, having logged no token."""
    environment = os.environ | {"TIMELOOM_TOKEN": TOKEN}
    with log.open("w") as errors:
        options = {"stdout": subprocess.PIPE, "stderr": errors, "text": True, "env": environment}
        with started(TIMELOOM, *arguments, **options) as process:
            url = process.stdout.readline().strip()
            assert url, log.read_text()
            yield url
            process.send_signal(signal.SIGTERM)
            assert process.wait(300) == 0 and not process.stdout.read()
    for unwanted in (TOKEN, url.partition("token=")[2], "Traceback"):
        assert unwanted not in log.read_text()


def call(url, method, path, body=None, token=True, trust=None):
    """The status and the body."""
    parts = urlsplit(url)
    headers = {"Authorization": f"Bearer {parts.query[6:] if token is True else token}"} if token else {}
    if trust:
        connection = HTTPSConnection(parts.netloc, context=ssl.create_default_context(cafile=trust))
    else:
        connection = HTTPConnection(parts.netloc)
    if isinstance(body, int):
        headers["Content-Length"], body = str(body), None
    with closing(connection):
        connection.request(method, path, body and json.dumps(body).encode(), headers)
        response = connection.getresponse()
        return response.status, response.read()


@pytest.fixture
def agent(tmp_path):
    outbox = Outbox(tmp_path / "kept", 10**8, print)
    with closing(Agent(outbox, os.geteuid(), 3600, None, {}, print)) as agent:
        yield agent


def test_an_agent_by_itself_needs_its_token_samples_and_limits_requests(tmp_path):
    plan_for()
    trust, key = certificate(tmp_path)
    options = ["--folder", tmp_path / "kept", "--certificate", trust, "--key", key]
    with serving(tmp_path / "log", "agent", *options) as url, shell(tmp_path, "idle") as process:

        def ask(*request, **options):
            return call(url, *request, **options, trust=trust)

        assert url.startswith("https://127.0.0.1:")
        request = {"pid": process.pid, "started": process.started, "seconds": 0.1}
        for pattern, handler in agent_server.ROUTES:
            method = "POST" if "post" in vars(handler) else "GET"
            for token in (None, "wrong"):
                assert ask(method, pattern.replace("([0-9a-f]+)", "0"), token=token)[0] == 403
        assert ask("POST", "/api/samples", agent_server.LARGEST_REQUEST + 1)[0] == 413
        assert ask("POST", "/api/samples", request | {"command": "true"})[0] == 400
        listed = json.loads(ask("GET", f"/api/processes?find={process.pid}+idle")[1])["processes"]
        assert process.pid in [each["pid"] for each in listed]
        status, body = ask("POST", "/api/samples", request)
        assert status == 202
        route = f"/api/samples/{json.loads(body)['id']}"
        eventually(lambda: json.loads(ask("GET", route)[1])["state"] != "sampling")
        (kept,) = (tmp_path / "kept").glob("*.h5")
        assert ask("GET", f"{route}/trace") == (200, kept.read_bytes())
    with Trace(kept) as trace:
        assert trace.run.settings["attached to"] == f"process {process.pid}"


def test_requests_beyond_the_rate_are_refused(monkeypatch):
    class Clock:
        now = 0

        def monotonic(self):
            return self.now

    monkeypatch.setattr(agent_server, "time", clock := Clock())
    application = agent_server._Application(None, None)
    request = HTTPServerRequest(start_line=RequestStartLine("GET", "/", "HTTP/1.0"))
    assert {application.refusal(request, False).status for _ in range(1000)} == {403, 429}
    assert sum(not application.refusal(request, True) for _ in range(1000)) == agent_server.BURST
    clock.now = 2
    assert (
        sum(not application.refusal(request, True) for _ in range(1000)) == 2 * agent_server.REQUESTS_A_SECOND
    )


def test_another_users_process_is_neither_listed_nor_sampled_even_by_root(agent):
    if os.geteuid():
        lacking("only root can start a process as another user")
    with started(require("cat"), user=65534) as other:
        assert other.pid not in [each["pid"] for each in agent.listing(str(other.pid))["processes"]]
        (seen,) = (each for each in processes(None) if each.pid == other.pid)
        with pytest.raises(Refused, match="has no process"):
            agent.ask({"pid": seen.pid, "started": seen.started, "seconds": 1})


def test_a_pid_that_names_another_process_is_refused(agent, tmp_path, monkeypatch):
    plan_for()
    with shell(tmp_path, "idle") as process:
        with pytest.raises(Refused, match="now belongs to another"):
            agent.ask({"pid": process.pid, "started": process.started - 1, "seconds": 1})
        # The pid changes hands between the child's first look and the opening of its events.
        shifts = iter([0, 1])
        monkeypatch.setattr(child, "checked", lambda p, s, o: checked(p, s + next(shifts), o))
        task = child.Task(process.pid, process.started, None, 1, tmp_path / "a.h5", 10**7, [])
        with pytest.raises(SystemExit, match="now belongs to another"):
            child.sample(task, None)
    assert not (tmp_path / "a.h5").exists()


@pytest.mark.parametrize(
    "change", [{"seconds": 3601}, {"seconds": float("nan")}, {"seconds": True}, {"pid": "1"}]
)
def test_a_request_beyond_the_bounds_is_refused(agent, tmp_path, change):
    with shell(tmp_path, "idle") as process:
        request = {"pid": process.pid, "started": process.started, "seconds": 1} | change
        assert answer(agent, {"ask": "sample", "request": request})["status"] == 400
        assert answer(agent, {"ask": "run", "command": ["true"]})["status"] == 400


def test_one_sample_is_taken_at_a_time_and_closing_ends_it(tmp_path):
    plan_for()
    agent = Agent(Outbox(tmp_path / "kept", 10**8, print), os.geteuid(), 3600, None, {}, print)
    with shell(tmp_path, "idle") as process, closing(agent):
        sample = agent.start(process, 3600, "request")
        with pytest.raises(Refused, match="another sample"):
            agent.start(process, 1, "request")
    assert sample.taken.is_set() and not (tmp_path / "kept" / ".sampling").exists()


def test_a_full_folder_drops_its_oldest_traces_and_no_other_file(tmp_path):
    (tmp_path / "mine.h5").write_bytes(b"mine")
    said, made = [], []
    with closing(Outbox(tmp_path, 4_000_000, said.append)) as outbox:
        with pytest.raises(TimeloomError, match="another agent"):
            Outbox(tmp_path, 4_000_000, print)
        for number in range(6):
            with outbox.reserved() as output:
                output.write_bytes(bytes(900_000))
                os.utime(output, (number, number))
                made.append(outbox.name_for(f"../{AWKWARD}"))
                outbox.add(output, made[-1], {"n": str(number)})
        assert outbox.traces() == made[2:] and outbox.labels(made[5]) == {"n": "5"}
    assert len(said) == 2 and (tmp_path / "mine.h5").exists()


def test_processes_share_a_periods_time_and_take_turns():
    running = [Running(pid, 1, name, "", 0) for pid, name in enumerate(["app1", "app2", "sh", "app3"])]
    schedule = Schedule(24, 100, ["app*"])
    assert schedule.shares(running, {}) == [(running[0], 12), (running[1], 12)]
    assert schedule.shares(running, {(0, 1): 5, (1, 1): 6}) == [(running[3], 12), (running[0], 12)]
    for number, moment in enumerate(itertools.islice(schedule.moments(0), 200)):
        assert 100 * number <= moment <= 100 * (number + 1) - 24
    with pytest.raises(TimeloomError, match="--every"):
        Schedule(2, 1, ["app"])


def test_scheduled_samples_wait_for_a_server_that_is_down(tmp_path):
    plan_for()
    name, kept = f"named-at-length-{secrets.token_hex(4)}", tmp_path / "kept"
    options = ["--sample", "0.1s", "--every", "1s", "--match", f"*-{name[-8:]}", "--label", "site=a"]
    with (
        mock_server(up=False) as server,
        shell(tmp_path, name, "read line", TOKEN) as process,
        serving(tmp_path / "log", "agent", "--push", server.root, "--folder", kept, *options) as url,
    ):
        assert TOKEN not in url
        first = eventually(lambda: list(kept.glob("*.h5")))[0]
        (tmp_path / "first.h5").write_bytes(content := first.read_bytes())
        server.start()
        eventually(lambda: len(server.stored) >= 2 and not first.exists())
    (query,) = (query for query, body in server.stored if body == content)
    assert {value for _, value in query} == {first.name, f"workload={name}", "site=a", "trigger=schedule"}
    with Trace(tmp_path / "first.h5") as trace:
        assert trace.run.settings["attached to"] == f"process {process.pid}"
        assert trace.run.command[-1] == "HIDDEN"


@pytest.mark.long
def test_the_servers_page_samples_a_process_and_leads_to_its_run(tmp_path):
    plan_for()
    with (
        serving(tmp_path / "server.log", "serve", tmp_path / "runs") as url,
        launched() as browser,
        shell(tmp_path, AWKWARD, "while :; do :; done", url) as process,
    ):
        page, console = browser.new_page(viewport={"width": 1200, "height": 700}), []
        page.set_default_timeout(5 * PATIENCE)
        page.on("console", lambda message: console.append(message.text))
        options = "--push", url, "--folder", tmp_path / "kept", "--label", "host=node7"
        with serving(tmp_path / "agent.log", "agent", *options), shell(tmp_path, "asleep") as asleep:
            eventually(lambda: "listed on" in (tmp_path / "agent.log").read_text())
            page.goto(url)
            page.get_by_role("link", name="Agents").click()
            page.get_by_role("link", name="Processes").click()
            page.wait_for_url("**/agents/*")
            route = urlsplit(page.url).path
            page.get_by_role("searchbox").fill(f"{process.pid} <b")
            page.get_by_role("button", name="Search").click()
            page.wait_for_url("**/agents/*?find=*")
            expect(page.locator("td b")).to_have_text(AWKWARD)
            assert not page.locator("#x").count() and TOKEN not in page.content()
            for path in ("/agents", route, f"{route}/samples/{'0' * 16}"):
                assert call(url, "GET", path, token=None)[0] == 403
            for path in (f"{route}/samples", f"/api{route}"):
                assert call(url, "POST", path, token=None)[0] == 403
            assert call(url, "POST", f"/api{route}", {"host": 1})[0] == 400
            page.get_by_label("Seconds to sample").fill("0.3")
            page.get_by_label(f"Sample process {process.pid}", exact=True).click()
            page.wait_for_url("**/runs/1")
            expect(page.locator("main")).to_contain_text(AWKWARD)
            page.goto(f"{url.partition('/?')[0]}{route}?find={asleep.pid}")
            page.get_by_label("Seconds to sample").fill("0.1")
            page.get_by_label(f"Sample process {asleep.pid}", exact=True).click()
            expect(page.locator("#no-samples")).to_contain_text("asleep or waiting", timeout=5 * PATIENCE)
            page.get_by_role("link", name="Agents").click()
            expect(page.locator("td b")).to_have_text("node7")
            page.locator("td").get_by_role("link", name="Runs").click()
            expect(page.locator("#count")).to_have_text("2 runs")
        assert b"No agent is connected" in call(url, "GET", "/agents")[1]
        assert call(url, "GET", route)[0] == 404 and console == []
    (stored,) = (path for path in (tmp_path / "runs").rglob("*.h5") if "asleep" not in path.name)
    with Trace(stored) as trace:
        assert Path(trace.run.command[0]).name == AWKWARD and TOKEN not in repr(trace.run)
    assert not list((tmp_path / "kept").glob("*.h5"))
