import pytest

from pymc_synlik.methods.partial import or_partial


def test_ctrl_c_goes_through_if_nothing_is_finished():
    def run():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        or_partial(run, lambda: None)
