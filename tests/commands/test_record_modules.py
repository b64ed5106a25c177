"""Libraries that the program removes or rebuilds keep their names, for calls and for samples."""

import pytest
from support import rows_by_name, run, timeloom_json

LIBRARY = """
#include <time.h>
void NAME(void) { while (clock() < CLOCKS_PER_SEC / 2) for (volatile int i = 0; i < 1000000; i++); }
"""
LOADER = """
#include <dlfcn.h>
#include <unistd.h>
int main(int count, char **words) {
    void (*work)(void) = dlsym(dlopen("./unpacked/lib.so", RTLD_NOW), words[1]);
    if (count > 2) unlink("unpacked/lib.so");
    work();
}
"""


def names_after(user, script, *flags):
    run("gcc", "-xc", "-", "-o", "app", input=LOADER, cwd=user.folder)
    for name in ("first", "second"):
        words = "-shared", "-fPIC", "-finstrument-functions", f"-DNAME={name}", *flags, "-o", f"{name}.so"
        run("gcc", "-xc", "-", *words, input=LIBRARY, cwd=user.folder)
    script = f"mkdir unpacked; cp first.so unpacked/lib.so; {script}; rm -r unpacked"
    user.timeloom("record", "-o", "run.h5", "--", "sh", "-c", script)
    profiles = (
        timeloom_json("profile", user.folder / "run.h5", "--metric", m) for m in ("time", "cpu-clock")
    )
    return [set(rows_by_name(profile)) & {"first", "second"} for profile in profiles]


@pytest.mark.parametrize("script", ["./app first", "./app first at-once"])
def test_a_removed_library_has_its_names(ordinary_user, script):
    assert names_after(ordinary_user, script) == [{"first"}] * 2


def test_each_build_of_a_library_without_a_build_id_has_its_own_names(ordinary_user):
    script = "./app first; cp second.so unpacked/lib.so; ./app second"
    assert names_after(ordinary_user, script, "-Wl,--build-id=none") == [{"first", "second"}] * 2
