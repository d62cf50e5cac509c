import pytest

pytest.register_assert_rewrite("tests.docs.runner", "tests.docs.static_checks")
