import pytest

pytest.register_assert_rewrite("tests.system.state_machine.machine")
