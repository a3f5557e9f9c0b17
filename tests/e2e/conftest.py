"""Set up before any test imports a library."""

import os

# The hub's client waits for a new connection with epoll, which refuses more than 2**31 milliseconds.
LONGEST_WAIT = 2_000_000
for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
    if int(os.environ.get(name) or 0) > LONGEST_WAIT:
        os.environ[name] = str(LONGEST_WAIT)
