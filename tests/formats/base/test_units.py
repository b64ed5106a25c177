import pytest

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import printable, short_name
from timeloom.formats.base.units import format_size, format_time, parse_size, parse_time


def test_times_and_sizes_are_read_as_people_type_them():
    times = {"200ms": 2 * 10**8, "3us": 3000, "3µs": 3000, " 1.5 s": 15 * 10**8, "2min": 12 * 10**10, "0": 0}
    sizes = {"50MB": 5 * 10**7, "1.5 GiB": 3 * 2**29, "64k": 64000, "100": 100}
    assert {text: parse_time(text) for text in times} == times
    assert {text: parse_size(text) for text in sizes} == sizes
    assert parse_time("123456789.123456789s") == 123456789123456789


@pytest.mark.parametrize("text", ["5", "-1s", "fast", "", "1e99s", "1,5s", "nans"])
def test_a_time_that_could_be_misread_is_refused(text):
    with pytest.raises(TimeloomError, match="not a time"):
        parse_time(text)


def test_figures_keep_their_digits_at_the_edge_of_a_unit():
    times = [format_time(ns) for ns in (0, 999, 1000, 999_960, 12_345_678, 7200 * 10**9)]
    assert times == ["0 ns", "999 ns", "1.000 µs", "1.000 ms", "12.35 ms", "7,200 s"]
    assert [format_size(size) for size in (12, 999_999, 52_400_000)] == ["12 B", "1.00 MB", "52.4 MB"]


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("std::vector<int, std::allocator<int> >::push_back(int const&)", "std::vector<…>::push_back(…)"),
        ("std::less<std::pair<int, int> >::operator()(int, int) const", "std::less<…>::operator()(…) const"),
        ("bool std::operator< <char, std::char_traits<char> >(char)", "bool std::operator< <…>(…)"),
        ("vector<int>::size()", "vector<int>::size()"),
        ("a_python_function.<locals>.with_a_long_qualified_name", None),
    ],
)
def test_long_cpp_names_lose_their_arguments(name, short):
    assert short_name(name) == (short or name)


def test_control_characters_cannot_reach_a_terminal():
    assert printable("naïve\x1b[2J\n") == "naïve\\x1b[2J\\n"
