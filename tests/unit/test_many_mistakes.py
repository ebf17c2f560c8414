"""A refusal names 20 mistakes, so no more than that are put into words."""

import pytest

from app import documents
from app.api.requests import NewBatch
from app.errors import MOST_REASONS, InvalidRequest
from app.policy import plugins
from app.policy.store import checked_policy


@pytest.fixture
def suggested(monkeypatch):
    """The names for which a spelling has been looked for."""
    names, suggestion = [], documents.suggestion

    def counted(name, valid):
        names.append(name)
        return suggestion(name, valid)

    monkeypatch.setattr(documents, "suggestion", counted)
    monkeypatch.setattr(plugins, "suggestion", counted)
    return names


def reasons(document):
    with pytest.raises(InvalidRequest) as refused:
        checked_policy(document)
    return {each["field"]: each["reason"] for each in refused.value.members["errors"]}


def test_only_the_first_of_many_wrong_tables_are_worded(suggested):
    found = reasons({"nodes": {str(number): {"drian": True} for number in range(1, 1001)}})

    assert found == {
        f"nodes.{number}.drian": "is not a known field; did you mean drain?"
        for number in range(1, MOST_REASONS + 1)
    }
    assert len(suggested) == MOST_REASONS
    assert checked_policy({"nodes": {"1": {"drain": True}}}).nodes[1].drain


def test_only_the_first_of_many_unknown_plugins_are_worded(suggested):
    found = reasons({"placement": {"scorers": {f"s{number}": 1 for number in range(1000)}}})

    assert list(found) == [f"placement.scorers.s{number}" for number in range(MOST_REASONS)]
    assert len(suggested) == MOST_REASONS


def test_what_is_read_as_meant_is_no_mistake():
    tables = {f"l{number}": {"placement": {"pick": "Uniform"}} for number in range(100)}

    assert checked_policy({"locations": tables}).placement_for("1", "l99").pick == "uniform"
    assert list(reasons({"locations": tables, "alerts": {"x": 1}})) == ["alerts.x"]


def test_a_part_that_was_skipped_is_not_called_a_mistake():
    cart = {"items": [{"memory": "x", "location": "eu"}] * 30, "colocation": {"kind": "separate"}}

    with pytest.raises(InvalidRequest) as refused:
        documents.checked(NewBatch, cart)

    assert [each["field"] for each in refused.value.members["errors"]] == ["items"]
