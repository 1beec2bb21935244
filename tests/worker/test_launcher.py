"""The test launcher's overrides must refer to names that exist."""

import pytest

from tests.support.launcher import FAULT_POINTS, override_name


def test_override_of_unknown_name_raises():
    with pytest.raises(AttributeError, match="UNKNOWN_SECONDS"):
        override_name("worker.health.UNKNOWN_SECONDS", 1)


@pytest.mark.parametrize("fault_point", FAULT_POINTS)
def test_fault_point_refers_to_existing_callable(fault_point):
    assert callable(getattr(*FAULT_POINTS[fault_point]))
