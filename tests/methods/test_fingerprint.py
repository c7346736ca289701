import pytest
from numba import njit

import pymc_synlik as sl
from pymc_synlik.methods.fingerprint import code_hash


@pytest.mark.parametrize("wrap", [lambda fn: fn, sl.batched, njit])
def test_code_hash_sees_a_rare_branch_in_a_helper(wrap):
    def build(limit, padding=""):
        source = f"{padding}def inner(x): return min(x, {limit})\ndef outer(x): return inner(x)"
        exec(source, scope := {"__name__": "script"})
        return wrap(scope["outer"])

    assert code_hash(build(100)) == code_hash(build(100, "\n\n")) != code_hash(build(101))
