"""Prices. They are decimal from end to end, so that no sum is ever a cent out."""

import re
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from typing import Annotated

from pydantic import Field, PlainSerializer, PlainValidator

from app.documents import Document

_AMOUNT = re.compile(r"[0-9]{1,12}(\.[0-9]{1,4})?")  # No currency has more than four decimals.
_CURRENCY = re.compile(r"[A-Za-z]{3}")


def _amount(value: object) -> Decimal:
    """Read "12.50" or 12.5, and keep the decimals as they were written."""
    if not _AMOUNT.fullmatch(text := str(value).strip()):
        raise ValueError(
            'must be an amount like "12.00": up to 12 digits, then a point and up to 4 decimals'
        )
    return Decimal(text)


def _currency(value: object) -> str:
    if not isinstance(value, str) or not _CURRENCY.fullmatch(value.strip()):
        raise ValueError('must be a code of three letters, like "EUR"')
    return value.strip().upper()


class Price(Document):
    """What a plan costs for a month."""

    amount: Annotated[
        Decimal,
        PlainValidator(_amount, json_schema_input_type=str),
        PlainSerializer(str, return_type=str),
        Field(examples=["12.00"]),
    ]
    currency: Annotated[
        str, PlainValidator(_currency, json_schema_input_type=str), Field(examples=["EUR"])
    ]


def total(counted: Iterable[tuple[Price | None, int]]) -> list[Price]:
    """Add up so many orders at each price, to one sum for each currency."""
    sums: dict[str, Decimal] = defaultdict(Decimal)
    for price, count in counted:
        if price:
            sums[price.currency] += price.amount * count
    # Not validated, since a sum may be longer than any one price.
    return [Price.model_construct(amount=sums[code], currency=code) for code in sorted(sums)]
