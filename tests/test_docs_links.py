"""All that the manual points to exists: pages, headings, commands, options, targets and source files."""

import re

import click
import pytest
from manual import DOCS, PAGES, README, anchors, blocks, links, name_of, spans
from support import ROOT

from timeloom.commands import cli

each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def destination(page, link):
    path, _, anchor = link.partition("#")
    return (page.parent / path).resolve() if path else page, anchor


@each_page
def test_every_link_leads_to_a_file_and_a_heading_that_exist(page):
    def leads_somewhere(link):
        file, anchor = destination(page, link)
        return file.exists() and (not anchor or anchor in anchors(file))

    assert [link for link in links(page) if not leads_somewhere(link)] == []


def test_every_file_of_the_manual_is_reached_from_the_readme():
    reached, waiting = set(), [README]
    while waiting:
        file = waiting.pop()
        if file not in reached and file in PAGES:
            waiting += [destination(file, link)[0] for link in links(file)]
        reached.add(file)
    assert {file for file in DOCS.rglob("*") if file.is_file()} - reached == set()


@each_page
def test_the_commands_and_options_that_the_prose_names_exist(page):
    context = click.Context(cli.timeloom)
    for span in spans(page):
        if match := re.match(r"(timeloom )?([a-z][a-z-]*)((?: .*)?)", span):
            command = cli.timeloom.get_command(context, match[2]) if match[2] in cli.VERBS else None
            assert command or not match[1], span
            if command:
                family = [command, *getattr(command, "commands", {}).values()]
                known = {
                    name for each in family for option in each.get_params(context) for name in option.opts
                }
                named = re.findall(r" (--[a-z][a-z-]*)", match[3].partition(" -- ")[0])
                assert set(named) <= known, span


@pytest.mark.parametrize("page", [README, DOCS / "development.md", DOCS / "performance.md"], ids=name_of)
def test_the_make_targets_that_a_page_names_exist(page):
    named = set(re.findall(r"(?m)^make ([a-z]+)", "\n".join(spans(page) + blocks(page, "sh"))))
    assert named
    assert named <= set(re.findall(r"(?m)^([a-z]+):", (ROOT / "Makefile").read_text()))


@each_page
def test_the_source_files_that_a_page_names_exist(page):
    in_the_tree = re.compile(r"(recorder|formats|viewer|timeloom|tests|bench|docs|\.ci)/[\w./*-]*")
    paths = filter(in_the_tree.fullmatch, spans(page))
    assert [path for path in paths if not any(ROOT.glob(path))] == []
