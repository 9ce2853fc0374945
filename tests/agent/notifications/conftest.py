from contextlib import closing

import pytest

from enginewatch.agent.notifications.routes import SlackRoute, TeamsRoute
from tests.support.services import PagerDutyStandIn, SlackStandIn, TeamsStandIn


@pytest.fixture
def disable_rate_limits(monkeypatch):
    for route_type in (SlackRoute, TeamsRoute):
        monkeypatch.setattr(route_type, "MIN_REQUEST_INTERVAL_S", 0.0)


@pytest.fixture(params=[SlackStandIn, TeamsStandIn, PagerDutyStandIn])
def service(request, disable_rate_limits):
    with closing(request.param().start()) as server:
        yield server


@pytest.fixture
def slack(disable_rate_limits):
    with closing(SlackStandIn().start()) as server:
        yield server


@pytest.fixture
def pagerduty():
    with closing(PagerDutyStandIn().start()) as server:
        yield server
