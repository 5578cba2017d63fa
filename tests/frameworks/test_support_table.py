import pytest
from support_table import PAGE, TESTED, is_described, row_of

from strideway import _frameworks

from support.adapters import ADAPTERS


def test_every_adapter_has_a_row():
    assert set(_frameworks.KNOWN) - set(TESTED) == {"cupy", "strideway"}


@pytest.mark.parametrize("name", [name for name in TESTED if name in ADAPTERS])
def test_the_table_says_what_the_adapter_does(name):
    if not is_described(name) or not is_described("numpy"):
        pytest.skip("the table describes another version")
    assert row_of(name) in PAGE.read_text().splitlines(), "run `make tables`"
