"""An excluded address or port range is refused by name, or is stored with the same meaning."""

from hypothesis import example
from hypothesis import strategies as st
from pydantic import ValidationError

from app.documents import reasons_by_field
from app.placement.policy import NodePolicy
from app.placement.port_exclusions import is_excluded
from tests.support.damage import any_text, mistyped
from tests.support.fuzzing import fuzz

WRITTEN = ["192.0.2.7", "10.0.0.0/8", "[2001:db8::1]", "fe80::1%eth0", "25565-25570", "22"]
KEYS = "0f-./:%[] \n\x00\u0663\ud800"

entries = mistyped(st.sampled_from(WRITTEN), KEYS) | any_text | st.integers() | st.floats()


@fuzz(250, key=st.sampled_from(["exclude_ips", "exclude_ports"]), entry=entries)
@example(key="exclude_ips", entry="fe80::1%a\nb")
def test_an_entry_is_refused_by_name_or_can_be_stored(key, entry):
    try:
        policy = NodePolicy(**{key: [entry]})
    except ValidationError as refused:
        assert list(reasons_by_field(refused.errors())) == [f"{key}.0"]  # noqa: PT017
    else:
        stored = policy.model_dump(mode="json", exclude_unset=True)
        assert stored[key][0].isprintable()
        assert NodePolicy(**stored) == policy


@fuzz(100, address=st.ip_addresses())
@example(address="::ffff:192.0.2.7")
def test_an_address_excludes_itself(address):
    policy = NodePolicy(exclude_ips=[str(address)])

    assert is_excluded(str(address), policy.exclude_ips)
