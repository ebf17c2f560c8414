"""How ports are asked for, in a request or in the policy for an egg."""

from ipaddress import ip_network
from typing import Annotated, Self

from pydantic import Field, PlainSerializer, PlainValidator

from app.documents import Document
from app.errors import FieldConflict
from app.placement.addresses import Network
from app.placement.ports import PortRange, PortRequest
from app.values import Whole, text_or_number

MOST_PORTS = 100


def _range(value: object) -> PortRange:
    return PortRange.parse(text_or_number(value))


Range = Annotated[
    PortRange,
    PlainValidator(_range, json_schema_input_type=str),
    PlainSerializer(str, return_type=str),
]


def _network(value: object) -> Network:
    try:
        network = ip_network(text_or_number(value).strip(" []"), strict=False)
    except ValueError:
        raise ValueError(
            'must be an address or a network, like "192.0.2.7" or "10.0.0.0/8"'
        ) from None
    # As allocations are matched: an IPv4-mapped address is IPv4, and a zone (%eth0) plays no part.
    if mapped := getattr(network.network_address, "ipv4_mapped", None):
        return ip_network((mapped, network.prefixlen - 96))
    return ip_network((network.network_address.packed, network.prefixlen))


IpRange = Annotated[
    Network,
    PlainValidator(_network, json_schema_input_type=str),
    PlainSerializer(str, return_type=str),
]


class Ports(Document):
    """All ports share one IP, and the first is the server's primary."""

    count: Annotated[int, Field(ge=0, le=MOST_PORTS), Whole] = 1
    ranges: tuple[Range, ...] = Field((), max_length=MOST_PORTS, examples=[["25565-25600"]])
    adjacent: bool = Field(False, description="Consecutive port numbers.")
    per_range: bool = Field(False, description="One port from each range, in place of `count`.")
    dedicated_ip: bool = Field(False, description="An IP that no other server or hold uses.")

    def over(self, base: Self) -> Self:
        """These keys, with `base` for those that were left out."""
        return base.model_copy(update={key: getattr(self, key) for key in self.model_fields_set})

    def to_request(self) -> PortRequest:
        if self.per_range and not self.ranges:
            raise FieldConflict("ports.ranges", "is required with per_range")
        count = len(self.ranges) if self.per_range else self.count
        if self.dedicated_ip and count == 0:
            raise FieldConflict("ports.count", "must be 1 or more with dedicated_ip")
        return PortRequest(count, self.ranges, self.adjacent, self.per_range, self.dedicated_ip)
