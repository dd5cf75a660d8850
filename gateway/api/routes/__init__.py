"""One module per topic, each with a `router` that `app.py` lists. Most calls come from `operations.py`."""
