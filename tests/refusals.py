"""What a refused call must look like."""

import re
from contextlib import contextmanager

import pytest
from reference import garbage


@contextmanager
def refused(*words, error=(TypeError, ValueError)):
    """The block raises an error whose message has each of `words`."""
    with pytest.raises(error) as caught:
        yield
    message = str(caught.value)
    missing = [w for w in words if not re.search(rf"(?<!\w){re.escape(w)}(?!\w)", message, re.I)]
    assert not missing, message


def assert_unwritten(target, out):
    values = target.numpy(out)
    assert values.tobytes() == garbage(values.shape, values.dtype).tobytes()
