import sys

import pytest

from timeloom.recorder.calibration import call_costs

WAYS = ("", " counted", " excluded", " summarized", " first")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_every_way_of_recording_a_call_has_a_cost(capfd):
    costs = call_costs(sys.executable)
    assert set(costs) == {"native hooks", *(name + way for name in ("native", "python") for way in WAYS)}
    assert costs["native"] > 0
    assert capfd.readouterr() == ("", "")


def test_costs_are_kept_until_fresh_ones_are_wanted(cache):
    first = call_costs()
    (file,) = cache.rglob("*.json")
    written = file.stat().st_ino
    assert call_costs() == first and file.stat().st_ino == written
    call_costs(fresh=True)
    assert file.stat().st_ino != written


@pytest.mark.parametrize("text", ["{", "[]", '{"another boot": {"native": -1}}'])
def test_a_damaged_or_stale_cache_is_measured_anew(cache, text):
    call_costs()
    next(cache.rglob("*.json")).write_text(text)
    assert call_costs()["native"] > 0


def test_a_broken_interpreter_or_cache_folder_costs_only_its_own_figures(tmp_path, cache):
    cache.write_text("not a folder")
    broken = tmp_path / "python3"
    broken.write_text("#!/bin/sh\necho no figure\n")
    broken.chmod(0o755)
    costs = call_costs(str(broken))
    assert "native" in costs and "python" not in costs
