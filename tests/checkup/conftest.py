import pytest

import flowstate
from flowstate.checkup import controller
from flowstate.storage import dynamic_table
from tests.harness import P


class Report(dict):
    """Each check's status, by its name. `said` has their details."""

    def __init__(self, diagnoses):
        super().__init__((line.check, line.status) for line in diagnoses)
        self.said = {line.check: line.detail for line in diagnoses}

    @property
    def not_ok(self):
        return {check: status for check, status in self.items() if status != "ok"}


@pytest.fixture
def doctor(shop, clock, monkeypatch):
    for waiter in (controller, dynamic_table):
        monkeypatch.setattr(waiter, "clock", clock)
    return lambda path=P, **options: Report(flowstate.doctor(path, **options))
