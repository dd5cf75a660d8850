"""A node's collector all but never looks at old objects, so whatever ends must be freed without it."""

import re
import signal
import sys

from gateway import Backend
from tests.support.peer import PREFIXES, make_token, open_stream
from tests.support.waiting import eventually

REPORTING_CYCLES = """
import gc, signal
from gateway.cli import main

def report(*_):
    gc.collect()
    kinds = {*map(type, gc.garbage)}
    ours = (kind for kind in kinds if str(kind.__module__).startswith(("gateway.routing", "gateway.sockets")))
    print("In cycles:", sorted(kind.__name__ for kind in ours), flush=True)

gc.set_debug(gc.DEBUG_SAVEALL)
signal.signal(signal.SIGUSR1, report)
main()
"""


async def test_sockets_pipelines_and_tenants_that_end_leave_no_cycles(own_redis, start_node, connect, visit):
    node = start_node(own_redis.url, *PREFIXES, command=[sys.executable, "-c", REPORTING_CYCLES])
    async with Backend(own_redis.url) as backend:
        acme = backend.tenant("acme")
        await acme.add("eng", ["ada", "bob"], write=True)
        cursor = await acme.cursor()
        ada = await connect(node, acme, "ada")
        bob = await open_stream(node, make_token("acme", "bob"), "?subscribe=true")
        await bob.receive()
        await bob.send(op="subscribe", teams=["eng"], cursor=cursor)
        for ref, team in enumerate(["eng", "closed"]):
            for peer in ada, bob:
                for op in "watch", "enter", "typing":
                    await peer.send(op=op, team=team)
                await peer.send(op="send", teams=[team], data=1, ref=ref)
        await acme.publish(2, teams=["eng"], notify_offline=True)
        await ada.until("message")
        visitor = await visit(node, acme, "public:status", cursor=cursor)
        for team in "eng", "public:status":
            await visitor.request(op="observe", team=team)
        await visitor.send(op="send", teams=["eng"], data=1)
        own_redis.client.client_kill_filter(_type="pubsub")
        await ada.until("gap")
        await ada.send(op="watch", team="eng")
        ada.abort()
        bob.abort()
        visitor.abort()
    await eventually(lambda: node.metric("gateway_tenants") == 0)
    node.process.send_signal(signal.SIGUSR1)
    await eventually(lambda: re.search("In cycles: .*]", node.log))
    assert "In cycles: []" in node.log
