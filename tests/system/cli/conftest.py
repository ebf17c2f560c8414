import pytest


@pytest.fixture
def node(panel):
    return panel.add_node(memory=4096)
