"""The sockets' metrics."""

from prometheus_client import Counter, Gauge

SOCKETS = Gauge("gateway_sockets", "Open WebSockets and event streams.", multiprocess_mode="livesum")
VISITORS = Gauge("gateway_visitors", "Sockets without a token.", multiprocess_mode="livesum")
CLOSES = Counter("gateway_closes", "Sockets that the gateway closed, by close code.", ["code"])
UNSENT_BYTES = Gauge("gateway_unsent_bytes", "Bytes that wait for slow sockets.", multiprocess_mode="livesum")
TASKS = Gauge("gateway_tasks", "Tasks on the event loop that serves the sockets.", multiprocess_mode="livesum")
APPROVALS = Counter("gateway_approvals", "Approvals, by outcome: allowed, refused or failed.", ["outcome"])
