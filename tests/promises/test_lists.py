"""Programs written against a release keep working: the lists only ever grow."""

import re

import pytest
from promises.pin import COMMAND, LISTS, pinned
from support import ROOT

from timeloom.services.agent.server import ROUTES
from timeloom.services.team.application import rules


@pytest.mark.parametrize("name", LISTS)
def test_every_promise_is_kept_and_listed(name):
    present = set(LISTS[name]())
    assert sorted(pinned(name) - present) == [], "These were promised. Bring them back."
    assert sorted(present - pinned(name)) == [], f"These are new. To promise them, run `{COMMAND} {name}`."


def test_every_route_for_users_is_listed():
    between_ourselves = ("/agents/", "/api/agents/", ".*")
    of_forms = ("/labels", "/remove", "/runs/([0-9]{1,18})/restore")  # Programs have the API for these.
    for name, table in (("serve", rules(None)), ("agent", ROUTES)):
        asked = {re.sub(r"\{\w+\}", "1", line.split()[2].partition("?")[0]) for line in pinned(name)}
        for pattern, *_ in table:
            listed = any(re.fullmatch(pattern, route) for route in asked)
            assert listed or pattern.startswith(between_ourselves) or pattern.endswith(of_forms), (
                f"Ask for {pattern} in routes.py."
            )


def _words_in_code(text):
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", text))))


def test_the_json_reference_names_every_key_under_its_command():
    _, *parts = re.split(r"(?m)^## (.*)\n", (ROOT / "docs" / "json.md").read_text())
    sections = dict(zip(parts[::2], map(_words_in_code, parts[1::2]), strict=True))
    lines = pinned("json") | pinned("csv") | {x for x in pinned("serve") | pinned("agent") if " has " in x}
    named = {(line.partition(":")[0], re.findall(r"\w+", line)[-1]) for line in lines}
    assert sorted((command, key) for command, key in named if key not in sections[command]) == []


def test_the_api_reference_names_every_function_argument_and_attribute():
    text = (ROOT / "docs" / "api.md").read_text()
    words = _words_in_code(re.sub(r"(?s)```.*?```", "", text))
    names = {word for line in pinned("api") for word in re.findall(r"\w+", line.partition(" takes ")[0])}
    assert names - words <= {"__enter__", "__call__"}
    for function, argument in re.findall(r"(\w+) takes (\w+=.*)", "\n".join(pinned("api"))):
        (signature,) = re.findall(rf"(?m)^(?:#+|\|) `(?:\w+\.)?{function}\((.*?)\)`", text)
        assert argument.replace("'", '"') in signature.split(", ")
