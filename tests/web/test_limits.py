"""What all servers share, where it needs no running server."""

from timeloom.web.listening import exposure
from timeloom.web.rates import RateLimit


def test_the_rate_allows_a_burst_and_then_an_even_flow_for_each_sender():
    allowance = RateLimit(3, 60)
    assert [allowance.wait("a", 0) for _ in range(4)] == [0, 0, 0, 20]
    assert allowance.wait("b", 0) == 0
    assert [allowance.wait("a", now) for now in (15, 20, 20)] == [5, 0, 20]


def test_only_plain_http_beyond_loopback_is_warned_of():
    assert "without TLS" in exposure("0.0.0.0", tls=False)
    assert [exposure(*each) for each in (("0.0.0.0", True), ("127.0.0.1", False), ("::1", False))] == [
        None
    ] * 3
