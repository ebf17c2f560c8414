"""A port range means what it says, or is refused by name."""

import pytest
from hypothesis import strategies as st
from pydantic import ValidationError

from app.documents import reasons_by_field
from app.placement.port_options import Ports
from tests.support.damage import any_text, mistyped
from tests.support.fuzzing import fuzz

numbers = st.integers(0, 70_000) | st.sampled_from([0, 1, 65535, 65536])
written = numbers.map(str) | st.builds("{}-{}".format, numbers, numbers)


def meaning(text):
    """(first, last), or None for what is no range. Worked out without the product's pattern."""
    ends = [end.strip() for end in text.split("-")]
    if len(ends) > 2 or not all(end.isascii() and end.isdigit() and len(end) < 6 for end in ends):
        return None
    first, last = int(ends[0]), int(ends[-1])
    return (first, last) if 1 <= first <= last <= 65535 else None


@fuzz(400, text=mistyped(written, "0-+_ .,:e\n\x00\u0663\xb2\u2013\ud800") | any_text)
def test_text_is_read_as_written_or_refused(text):
    if meaning(text) is None:
        with pytest.raises(ValidationError) as refused:
            Ports(ranges=[text])
        assert list(reasons_by_field(refused.value.errors())) == ["ranges.0"]
        return
    first, last = meaning(text)

    ports = Ports(ranges=[text])

    assert ports.ranges == ((first, last),)
    assert f"{ports.to_request().acceptable:b}" == "1" * (last - first + 1) + "0" * first
    assert Ports.model_validate(ports.model_dump(mode="json")) == ports


@fuzz(100, value=numbers | numbers.map(float) | st.integers() | st.floats() | st.booleans())
def test_a_number_is_one_port_or_is_refused(value):
    if not isinstance(value, bool) and 1 <= value <= 65535 and value % 1 == 0:
        assert Ports(ranges=[value]).ranges == ((value, value),)
    else:
        with pytest.raises(ValidationError):
            Ports(ranges=[value])
