import pytest

pytest.register_assert_rewrite("tests.integration.state_machine.machine")
