"""The indexed search of `exclude_ips` finds what trying each network would."""

from ipaddress import ip_address, ip_network

from hypothesis import given
from hypothesis import strategies as st

from app.placement.port_exclusions import is_excluded

# Few addresses, alike in both versions, so that networks often hold or just miss one.
ADDRESSES = st.builds(
    str.format, st.sampled_from(["0.0.0.{}", "::0.0.0.{}"]), st.integers(0, 63)
).map(ip_address)
NETWORKS = st.builds(
    lambda address, bits: ip_network((address, address.max_prefixlen - bits), strict=False),
    ADDRESSES,
    st.integers(0, 6),
)


@given(ADDRESSES, st.lists(NETWORKS, max_size=5))
def test_an_address_is_excluded_if_any_network_has_it(address, networks):
    assert is_excluded(str(address), tuple(networks)) == any(address in each for each in networks)


def test_text_that_is_no_address_is_never_excluded():
    assert not is_excluded("node.example", (ip_network("0.0.0.0/0"),))
