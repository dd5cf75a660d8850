"""One module per topic, each with a `router` that `app.py` lists."""
