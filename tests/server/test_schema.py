import json

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance


@pytest.mark.filterwarnings("ignore:Do not use the `random` module")
def test_no_request_gives_a_server_error(url, http):
    """A small seeded sample; docs/server.md has the command for a full run."""
    schema = schemathesis.openapi.from_dict(http.get("/openapi.json").json())
    schema.config.update(base_url=url)
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) > 15
    for operation in operations:

        @settings(max_examples=8, phases=[Phase.generate])
        @given(st.one_of(operation.as_strategy(mode) for mode in schemathesis.GenerationMode))
        def answers_properly(case):
            case.call_and_validate(checks=[not_a_server_error, response_schema_conformance])

        answers_properly()


numbers = st.integers(-5, 700) | st.floats() | st.sampled_from([1e300, -1e300, 2**70, 1e-320, 639.9999999, 479.9999999])
points = st.lists(numbers, min_size=2, max_size=2)
masks = st.fixed_dictionaries(
    {
        "size": st.sampled_from([[480, 640], [640, 480], [1, 1], [0, 0]]),
        "counts": st.text() | st.sampled_from([[0, 1], [307_200], [0, 307_200], [5, 1, 307_194], []]),
    }
)
marks = {
    "point": points,
    "box": st.lists(numbers, min_size=4, max_size=4),
    "polygon": st.lists(points, max_size=5),
    "mask": masks,
    "sketch": masks,
}
examples = st.just({"id": 1}) | st.one_of(st.fixed_dictionaries({"id": st.just(0), k: v}) for k, v in marks.items())
values = st.recursive(
    st.none() | st.booleans() | numbers | st.text(st.characters()), lambda inner: st.lists(inner, max_size=2)
)
relations = st.sampled_from(["=", "!=", ">", "in", "?"])
columns = st.sampled_from(["odd", "path", "note", ""])
options = {
    "negative": st.lists(examples, max_size=2),
    "where": st.text("odd=<>1 ()'in,a") | st.dictionaries(columns, values | st.dictionaries(relations, values)),
    "min_score": numbers,
    "max_area": st.floats(0, 1),
    "shortlist": st.integers(1, 30),
    **dict.fromkeys(("compact", "complete", "distinct", "include_query"), st.booleans()),
}


@settings(max_examples=100)
@given(st.fixed_dictionaries({"positive": st.lists(examples, min_size=1, max_size=2)}, optional=options))
def test_wild_searches_of_real_images_are_answered_or_refused(http, body):
    """Random ids and paths find no image, so the test above seldom gets as far as a search."""
    response = http.post("/api/search", content=json.dumps(body), headers={"Content-Type": "application/json"})
    assert response.status_code in (200, 422)
    json.loads(response.text, parse_constant=pytest.fail)  # no NaN
