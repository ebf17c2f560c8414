import pytest


@pytest.fixture
def node(panel):
    return panel.add_node(memory=4096)


@pytest.fixture
def empty(cluster):
    database = cluster.empty_database()
    yield database
    database.drop()
