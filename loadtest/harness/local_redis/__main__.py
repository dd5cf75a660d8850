"""What `scripts/local-redis` runs."""

import signal
import sys
from contextlib import suppress
from typing import Literal

import cyclopts

from loadtest.harness.local_redis import SHAPES

_DETECTION_SECONDS = 2


def local_redis(shape: Literal["sentinel", "cluster"], /) -> None:
    """Run a throwaway Sentinel set or Cluster on loopback, with a replica for each primary, until Ctrl-C.

    The URL goes to standard output. Kill a primary by its process id to see a failover.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), SHAPES[shape](replicas=1, detection=_DETECTION_SECONDS) as deployment:
        for server in deployment.servers:
            role = "primary" if server.is_primary else "replica"
            print(f"{role} on port {server.port}, process {server.process.pid}", file=sys.stderr)
        print(deployment.url, flush=True)
        signal.pause()


cyclopts.run(local_redis)
