import pytest
import schemathesis
from hypothesis import Phase, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance

from codemaps.server.app import create_app


@pytest.fixture(scope="module")
def own_schema(local, url):
    loaded = schemathesis.openapi.from_dict(create_app(local).openapi())
    loaded.config.update(base_url=url)
    loaded.config.phases.coverage.enabled = False  # thousands of cases; the command in docs/server.md runs them
    loaded.config.generation.update(modes=list(schemathesis.GenerationMode))
    return loaded


schema = schemathesis.pytest.from_fixture("own_schema")


@schema.parametrize()
@settings(max_examples=8, phases=[Phase.generate])
def test_no_request_gives_a_server_error(case):
    case.call_and_validate(checks=[not_a_server_error, response_schema_conformance])
