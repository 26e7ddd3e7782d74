from codemaps.remote import Options, connect_bucket


def test_an_option_of_none_is_not_given():
    """As `token=os.environ.get(...)` leaves it. Connecting sends no request."""
    options = Options(endpoint="http://127.0.0.1:9", key="dummy", secret="dummy", token=None)
    assert sorted(connect_bucket("bucket", options).config) == ["access_key_id", "endpoint", "secret_access_key"]
