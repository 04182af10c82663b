import pytest

pytest.register_assert_rewrite("tests.coordination.grid", "tests.coordination.rig")
