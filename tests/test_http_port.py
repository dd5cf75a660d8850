"""What holds for every call on the API's port."""

import signal

import pytest
from openapi_spec_validator import validate

from tests.support.gateway_process import API_KEY
from tests.support.waiting import PATIENCE


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/metrics"])
async def test_health_and_metrics_need_no_key(node, path):
    async with node.api(key=None) as anonymous:
        assert (await anonymous.get(path)).status_code == 200


@pytest.mark.parametrize("header", ["", "Bearer", f"Bearer {API_KEY}x", f"Bearer {API_KEY[:-1]}", f"Basic {API_KEY}"])
async def test_a_wrong_key_is_refused(api, acme, header):
    answer = await api.post(f"/v1/tenants/{acme.name}/trust", headers={"Authorization": header})
    assert (answer.status_code, answer.json()["code"]) == (401, "unauthorized")


async def test_changes_of_access_are_applied(api, acme):
    changes = [{"op": "join", "group": "g", "users": [42]}, {"op": "grant", "group": "g", "teams": ["eng"]}]
    answer = await api.post(f"/v1/tenants/{acme.name}/acl", json={"changes": changes})
    assert (answer.status_code, answer.json()) == (200, {})
    assert (await acme.recipients(teams=["eng"])).offline == ["42"]


async def test_the_openapi_document_is_valid(api):
    validate((await api.get("/openapi.json")).json())


async def test_an_idle_connection_does_not_delay_the_end(shared_redis, start_node):
    node = start_node(shared_redis.url)
    async with node.api() as api:
        await api.get("/healthz")
        node.process.send_signal(signal.SIGINT)
        assert node.process.wait(PATIENCE) == 0
