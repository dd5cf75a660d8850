"""The browser client and the pages. They are served as they are, with no build step."""

from pathlib import Path

FOLDER = Path(__file__).parent
CLIENT = FOLDER / "client" / "client.js"
JAVASCRIPT = "text/javascript; charset=utf-8"
