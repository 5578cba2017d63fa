from contextlib import contextmanager

import pytest

import strideway as sw


@pytest.fixture
def refused():
    """Expects a ConversionError with that code, whose message has that text and a fix."""

    @contextmanager
    def expect(code, text=""):
        with pytest.raises(sw.ConversionError) as caught:
            yield
        assert {reason.code for reason in caught.value._reasons} == {code}, caught.value
        assert text in str(caught.value) and "fix: " in str(caught.value)

    return expect
