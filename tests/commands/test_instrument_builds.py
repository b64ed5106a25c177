"""Whatever builds without `timeloom instrument` builds with it."""

from pathlib import Path

import pytest
from probing import logged
from support import PROGRAMS, long, require, rows_by_name, run, timeloom, timeloom_json

INLINE = """
inline int twice(int x) { return 2 * x; }
inline int add(int x) { return x + twice(x); }
extern inline __attribute__((gnu_inline)) int thrice(int x) { return 3 * x; }
__attribute__((noinline)) int twice_more(int x) { return twice(x); }
int main(int c, char **v) { return twice(c) + add(c) + thrice(c) + twice_more(c) - 10; }
"""
CALLS = {"main": 1, "twice": 3, "add": 1, "twice_more": 1}


def built(folder, compiler, text, *flags, name="app.c", options=()):
    (folder / name).write_text(text)
    run(require(compiler), *flags, name, cwd=folder)
    return timeloom("instrument", *options, compiler, *flags, name, cwd=folder).stderr


def calls(folder):
    run(folder / "a.out")
    return logged(folder, folder / "a.out")[0].flat


def test_a_c99_inline_function_needs_no_definition(tmp_path):
    timeloom("instrument", "gcc", "-O2", PROGRAMS / "c99_inline.c", cwd=tmp_path)
    assert logged(tmp_path, tmp_path / "a.out", "word")[0].flat == {"main": 1, "twice": 1}


@pytest.mark.parametrize(
    "flags", ["-O2 -g -flto", "-Os -pipe", *long("-O1", "-O3 -fno-plt", "-O2 -no-pie -fno-pie -save-temps")]
)
def test_inline_functions_and_their_namesakes_keep_their_counts(tmp_path, flags):
    assert not built(tmp_path, "gcc", INLINE, "-Werror", *flags.split())
    assert calls(tmp_path) == CALLS


def test_a_static_program_still_runs(tmp_path):
    built(tmp_path, "gcc", INLINE, "-O2", "-static")
    assert run(tmp_path / "a.out", status=None).returncode == 0


def test_an_inline_function_is_one_with_its_definition_in_an_archive(tmp_path):
    built(tmp_path, "gcc", "int twice(int x) { return 2 * x; }", "-c", name="defined.c")
    built(tmp_path, "gcc", "inline int twice(int x) { return 2 * x; } int f() { return twice(1); }", "-c")
    run("ar", "rc", "lib.a", "defined.o", cwd=tmp_path)
    text = "inline int twice(int x) { return 2 * x; } int f(); int main() { return twice(1) - f(); }"
    built(tmp_path, "gcc", text, "-O2", "-c", name="main.c")
    timeloom("instrument", "gcc", "main.o", "app.o", "lib.a", cwd=tmp_path)
    timeloom("record", "-o", "run.h5", "./a.out", cwd=tmp_path)
    rows = timeloom_json("profile", tmp_path / "run.h5")["rows"]
    assert [row["calls"] for row in rows if row["name"] == "twice"] == [2]


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("options", [[], ["--system-headers"]])
def test_a_shared_library_has_no_undefined_symbol(tmp_path, compiler, options):
    built(tmp_path, compiler, INLINE, "-O2", "-shared", "-fPIC", "-Wl,-z,defs", options=options)
    undefined = run("nm", "-u", tmp_path / "a.out").stdout
    assert "__cyg_profile_func_enter" in undefined and "twice" not in undefined


def test_members_of_an_extern_template_need_no_instance(tmp_path):
    text = """
    template <class T> struct Box { Box() { v = 1; } T get() { return v; } T v; };
    extern template struct Box<int>;
    int main() { return Box<int>().get() - 1; }
    """
    built(tmp_path, "g++", text, "-O2", name="app.cpp")
    assert calls(tmp_path) == {"main": 1, "Box<int>::Box()": 1, "Box<int>::get()": 1}


def test_a_call_that_inlining_removes_stays_undefined(tmp_path):
    text = """
    void too_large(void);
    static inline __attribute__((always_inline)) int checked(int n) { if (n > 4) too_large(); return 0; }
    int main(void) { return checked(1); }
    """
    assert not built(tmp_path, "gcc", text, "-O2", "-g")
    assert calls(tmp_path) == {"main": 1, "checked": 1}


def test_a_function_that_cannot_have_a_copy_loses_its_hooks_with_a_warning(tmp_path):
    text = """
    static inline __attribute__((always_inline)) void constant(int n) { __asm__ volatile("" :: "i"(n)); }
    int main(void) { constant(1); }
    """
    assert "cannot build constant with hooks" in built(tmp_path, "gcc", text, "-O2")
    assert calls(tmp_path) == {"main": 1}


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_program_without_the_c_library_links(tmp_path, compiler):
    built(tmp_path, compiler, "void _start(void) { __builtin_trap(); }", "-nostdlib", "-static", "-Werror")
    assert "__cyg_profile_func_enter" in run("nm", tmp_path / "a.out").stdout


DEVICE = """
__attribute__((device)) int on_device(int x) { return x + 1; }
int on_host(int x) { return x + 1; }
"""


@pytest.mark.parametrize(
    ("name", "flags"),
    [("a.cu", "-nocudainc -nocudalib"), ("a.hip", "-nogpuinc -nogpulib --offload-arch=gfx906")],
)
def test_only_the_host_part_of_gpu_code_gets_hooks(tmp_path, name, flags):
    common = [*flags.split(), "-Werror", "-Wno-unknown-cuda-version", "-S", "-o", "out.s"]
    for side in ("host", "device"):
        built(tmp_path, "clang++", DEVICE, *common, f"--cuda-{side}-only", name=name)
        assembly = (tmp_path / "out.s").read_text()
        assert f"on_{side}" in assembly and ("__cyg_profile" in assembly) == (side == "host")
    listing = timeloom("instrument", "clang++", *flags.split(), "-c", name, "-###", cwd=tmp_path).stderr
    jobs = [line for line in listing.splitlines() if '"-cc1"' in line]
    assert [("-finstrument" in job, "-fcuda-is-device" in job) for job in jobs] == [(0, 1), (1, 0)]


def test_only_the_host_part_of_an_openmp_offload_gets_hooks(tmp_path):
    bundler = tmp_path / "clang-offload-bundler"  # It only joins the parts, and clang may come without it.
    parts = """$(echo "$@" | grep -o 'inputs\\?=[^ ]*' | cut -d= -f2 | tr , ' ')"""
    bundler.write_text(f"#!/bin/sh\nrm -rf parts; mkdir parts; cp {parts} parts")
    bundler.chmod(0o755)
    text = "#pragma omp declare target\nint both(int x) { return x + 1; }\n#pragma omp end declare target"
    flags = ["-fopenmp", "-fopenmp-targets=nvptx64", "-nogpulib", "-nogpuinc", "-S", f"-B{tmp_path}"]
    built(tmp_path, "clang", text, *flags)
    host, device = sorted(map(Path.read_text, tmp_path.glob("parts/*")), key=lambda text: "NVPTX" in text)
    assert "__cyg_profile" in host and "both" in device and "__cyg_profile" not in device


VERSIONS = """
#define BODY { volatile double sum = 0; for (int i = 0; i < n; i++) sum += i; return sum; }
__attribute__((target_clones("avx2", "sse4.2", "default"))) double cloned(int n) BODY
__attribute__((target("default"))) double multi(int n) BODY
__attribute__((target("sse4.2"))) double multi(int n) BODY
int main() { for (int i = 0; i < 5; i++) cloned(2000000), multi(2000000); }
"""


@pytest.mark.skipif(run("uname", "-m").stdout != "x86_64\n", reason="the versions are those of x86-64")
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_a_function_with_versions_has_its_calls_and_samples_in_one_row(tmp_path, compiler):
    built(tmp_path, compiler, VERSIONS, "-O2", "-g", name="app.cpp")
    timeloom("record", "-o", "run.h5", "./a.out", cwd=tmp_path)
    rows = timeloom_json("profile", tmp_path / "run.h5")["rows"]
    ours = sorted((row["name"], row["calls"]) for row in rows if row["name"].startswith(("cloned", "multi")))
    assert [row for row in ours if "resolver" not in row[0]] == [("cloned(int)", 5), ("multi(int)", 5)]
    sampled = rows_by_name(timeloom_json("profile", tmp_path / "run.h5", "--metric", "cpu-clock"))
    assert {"cloned(int)", "multi(int)"} <= set(sampled)
