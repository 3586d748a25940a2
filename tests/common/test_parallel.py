"""Work spread over processes."""

import pytest

from probeworks.common.parallel import side_by_side


def test_work_side_by_side_comes_back_in_order_and_so_do_its_errors():
    assert list(side_by_side(pow, ((n, 2) for n in range(20)), 3)) == [n * n for n in range(20)]
    with pytest.raises(ZeroDivisionError):
        list(side_by_side(divmod, [(1, 1), (1, 0)], 2))
