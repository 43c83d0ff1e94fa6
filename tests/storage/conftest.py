import pytest

from tests.storage.sides import SIDES


@pytest.fixture(params=SIDES, ids=lambda side: side.__name__)
def side(request):
    with request.param() as opened:
        yield opened
