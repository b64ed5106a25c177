"""`record --args` for Python, from the command line and from inside the program."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

from logged_arguments import arguments_by_name
from support import PROGRAMS, TIMELOOM, run, timeloom, timeloom_json

PROGRAM = PROGRAMS / "python_arguments.py"

SERVICE = """
import asyncio, fastapi, timeloom
app = fastapi.FastAPI()

@app.middleware("http")
async def timed(request, call_next):
    with timeloom.region("request", url=str(request.url.path)):
        return await call_next(request)

@app.get("/awaits/{number}")
async def handle(number: int):
    await asyncio.sleep(0.002)
    return -number

@app.get("/blocks/{number}")
def handle_in_thread(number: int):
    return -number
"""


def test_only_the_functions_that_a_pattern_names_have_arguments(tmp_path):
    options = "--args", "Thing.*", "--args", "__main__:fail?", "--args", "nowhere", "--include", "drops"
    timeloom("record", "-o", tmp_path / "t.h5", *options, "--", sys.executable, PROGRAM, "signatures")
    having = {name for name, calls in arguments_by_name(tmp_path / "t.h5").items() if any(calls)}
    assert having == {"Thing.method", "fails", "decorated", "named", "named mark", "secrets"}
    assert "These patterns match no function: nowhere (--args)." in timeloom("info", tmp_path / "t.h5").stdout


def test_a_program_that_records_itself_can_ask_for_arguments(tmp_path):
    script = "import timeloom\ndef f(x): return 2 * x\nwith timeloom.recording('t.h5', args='f'): f(4)"
    run(sys.executable, "-c", script, cwd=tmp_path)
    assert arguments_by_name(tmp_path / "t.h5")["f"] == [{"x": 4, "return": 8}]


def test_every_request_of_a_fastapi_service_is_listed_with_its_own_arguments(tmp_path):
    (tmp_path / "service.py").write_text(SERVICE)
    urls = [f"/{kind}/{number}" for number in range(100) for kind in ("awaits", "blocks")]

    def ask(url):
        connection = HTTPConnection(*listener.getsockname(), timeout=60)
        connection.request("GET", url)
        assert connection.getresponse().status == 200
        connection.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = "-m", "uvicorn", "service:app", "--fd", str(listener.fileno()), "--log-level", "error"
        command = [
            TIMELOOM,
            "record",
            "-o",
            "t.h5",
            "--args",
            "service:handle*",
            "--",
            sys.executable,
            *serving,
        ]
        with subprocess.Popen(command, cwd=tmp_path, pass_fds=[listener.fileno()]) as recorder:
            try:
                with ThreadPoolExecutor(8) as pool:
                    list(pool.map(ask, urls))
            finally:
                recorder.terminate()

    def listed(name):
        return [call["args"] for call in timeloom_json("calls", tmp_path / "t.h5", name, "--all")["slowest"]]

    assert sorted(call["url"] for call in listed("request")) == sorted(urls)
    for name in ("handle", "handle_in_thread"):
        found = sorted(listed(name), key=lambda call: call["number"])
        assert found == [{"number": number, "return": -number} for number in range(100)]


def test_arguments_survive_cutting_and_merging(tmp_path):
    one, two, both, part = (tmp_path / f"{name}.h5" for name in ("one", "two", "both", "part"))
    timeloom("record", "-o", one, "--args", "fetch", "--", sys.executable, PROGRAM, "tasks")
    timeloom("record", "-o", two, "--args", "every_kind", "--", sys.executable, PROGRAM, "signatures")
    timeloom("convert", one, two, "-o", both)
    assert arguments_by_name(both, lanes=True)["fetch"] == arguments_by_name(one, lanes=True)["fetch"]
    for name in ("every_kind", "secrets"):
        assert arguments_by_name(both)[name] == arguments_by_name(two)[name]

    (call,) = timeloom_json("calls", one, "fetch", "--slowest", 1)["slowest"]
    start, end = (f"{call['start'] + call['duration'] * third // 3}ns" for third in (1, 2))
    timeloom("convert", one, "-o", part, "--from", start, "--until", end)
    assert call["args"] in arguments_by_name(part, lanes=True)["fetch"]
