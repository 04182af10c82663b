import pytest

pytest.register_assert_rewrite("tests.coordination.matrix", "tests.coordination.harness")
