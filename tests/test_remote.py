from codemaps.remote import Options, connect_bucket


def test_an_option_of_none_is_not_given():
    """As `token=os.environ.get(...)` leaves it. Connecting sends no request."""
    options = Options(endpoint="http://127.0.0.1:9", key="dummy", secret="dummy", token=None)
    config = connect_bucket("bucket", options).config
    assert (config["access_key_id"], config.get("session_token"), config.get("token")) == ("dummy", None, None)
