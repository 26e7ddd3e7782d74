"""A store over HTTP: the API, the page, and the client that `codemaps.connect` gives."""
