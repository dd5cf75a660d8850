"""What only the JavaScript client has to cope with, and its package."""

import json
import shutil
import subprocess
import tarfile

import pytest

from loadtest.harness.gateway_process import ROOT
from tests.support.peer import make_token
from tests.support.programs import running

SOURCE = ROOT / "gateway/web/client"
DECLARATIONS = "client.d.ts", "react.d.ts", "values.d.ts"


@pytest.fixture
async def run(node_project, relay, acme):
    """Runs a script that has the `Client` class, and the `url` and `token` of ada, who may write to eng."""
    await acme.join("developers", ["ada"])
    await acme.grant("developers", ["eng"], write=True)

    def run(script):
        values = json.dumps([f"ws://127.0.0.1:{relay.port}/ws", make_token(acme.name, "ada")])
        head = f'import {{ Client }} from "bitmap-gateway"; import WebSocket from "ws"; const [url, token] = {values};'
        return running("node", "--input-type=module", "-e", head + script, cwd=node_project)

    return run


async def test_a_listener_may_throw_or_close_the_client(run, relay):
    script = """
        process.on("uncaughtException", (error) => console.log(error.message));
        const client = new Client(url, { token, WebSocket, minDelay: 20 });
        client.on("welcome", () => { throw new Error("thrown"); });
        await client.watch("eng");
        client.on("welcome", () => client.close());
        console.log("watching");
    """
    async with run(script) as program:
        assert [await program.line(), await program.line()] == ["thrown", "watching"]
        relay.cut()
        assert await program.end() == (0, "")


async def test_it_works_in_a_vue_ref_behind_any_proxy_and_taken_apart(run):
    script = """
        import { reactive, ref } from "vue";
        const isObject = (value) => typeof value === "object" && value !== null && !(value instanceof Set);
        const deep = (value) => new Proxy(value, {
          get: (target, key, receiver) => {
            const found = Reflect.get(target, key, receiver);
            return isObject(found) ? deep(found) : found;
          },
        });
        for (const wrap of [(client) => ref(client).value, (client) => new Proxy(client, {}), deep]) {
          const client = wrap(new Client(url, reactive({ token, WebSocket, subscribe: {} })));
          const { on, send } = client;
          const heard = new Promise((resolve) => on("user_message", ({ data }) => resolve(data)));
          await client.subscribe(reactive({ teams: ["eng"] }));
          await Promise.all([client.watch("eng"), client.enter("eng", reactive({ line: 1 }))]);
          await send(reactive({ text: "hello" }), reactive({ teams: ["eng"] }));
          const { state } = client.here("eng").find(({ tab }) => tab === client.tab);
          const seen = [await heard, state, client.online("eng"), client.writable.has("eng")];
          client.close();
          console.log(JSON.stringify([...seen, client.state]));
        }
    """
    async with run(script) as program:
        for _ in range(3):
            assert await program.frame() == [{"text": "hello"}, {"line": 1}, ["ada"], True, "closed"]
        assert await program.end() == (0, "")


async def test_a_room_is_a_store_for_vue_and_svelte(run):
    script = """
        import { derived, get } from "svelte/store";
        import { computed, ref, watch } from "vue";
        const client = ref(new Client(url, { token, WebSocket }));
        const [room, view] = [ref(client.value.open("eng")), ref()];
        room.value.subscribe((changed) => (view.value = changed));
        const texts = ({ messages }) => messages.map(({ data }) => data);
        const inVue = computed(() => texts(view.value));
        await new Promise((resolve) => watch(view, ({ status }) => status === "live" && resolve()));
        const shown = new Promise((resolve) => watch(inVue, resolve));
        await Promise.all([client.value.send("hello", { teams: ["eng"] }), shown]);
        console.log(JSON.stringify([inVue.value, texts(room.value.view), get(derived(room.value, texts))]));
        room.value.close();
        client.value.close();
    """
    async with run(script) as program:
        assert await program.frame() == [["hello"]] * 3
        assert await program.end() == (0, "")


async def test_it_needs_none_of_the_globals_that_react_native_lacks(run):
    script = """
        for (const name of ["crypto", "TextEncoder", "TextDecoderStream", "URL", "atob"]) delete globalThis[name];
        const client = new Client(url, { token: () => token, WebSocket });
        console.log(JSON.stringify(await Promise.all([1, 2].map((data) => client.send(data, { teams: ["eng"] })))));
        client.close();
    """
    async with run(script) as program:
        first, second = await program.frame()
        assert first != second and len(first) == 32
        assert await program.end() == (0, "")


async def test_a_mistake_is_an_error_and_no_value_is_changed_in_silence(run, node, acme, connect):
    mistakes = {
        'client.on("new-message", () => {})': 'no event "new-message"',
        "new Client(url, { token, WebSocket, subscriptions: {} })": 'no option "subscriptions"',
        'new Client(url, { token, transports: ["polling"] })': "The transports are",
        'client.unsubscribe({ teams: ["eng"] })': "subscribe: {}",
        'client.send(1, { teams: ["eng"], exclude: ["bob"] })': 'no option "exclude"',
        'client.send(1, { teams: "eng" })': "a list of team ids",
        "client.send(1, { teams: [2 ** 53] })": "safe integer",
        'client.open("eng", { load: [] })': "must be a function",
        'client.open("eng", { limit: 0 })': "positive integer",
        'client.open("eng", { cursor: "" })': 'no option "cursor"',
        "new Client(url, { token, tenant: 1 })": "not both",
        "client.watch(undefined)": "not undefined",
        'client.enter("eng", { x: NaN })': "NaN",
        "send(undefined)": "undefined",
        "send({ n: [Infinity] })": "Infinity",
        "send([undefined])": "undefined",
        "send({ ids: new Set([1]) })": "Set",
        "send({ at: new Date(NaN) })": "Invalid Date",
        "send(1n)": "BigInt",
        "send(loop)": "circular",
        'send(JSON.parse("[".repeat(1200) + "]".repeat(1200)))': "max_nesting",
    }
    script = f"""
        const client = new Client(url, {{ token, WebSocket }});
        const send = (data) => client.send(data, {{ teams: ["eng"] }});
        const loop = {{}};
        loop.loop = loop;
        for (const call of [{", ".join(f"async () => {mistake}" for mistake in mistakes)}]) {{
          console.log(JSON.stringify(await call().catch((error) => error.message)));
        }}
        await send({{ absent: undefined, at: new Date(0), none: null }});
        client.close();
    """
    ada = await connect(node, acme, "ada")
    async with run(script) as program:
        for cause in mistakes.values():
            assert cause in await program.frame()
        assert await program.end() == (0, "")
    assert await ada.data(acme) == [{"at": "1970-01-01T00:00:00.000Z", "none": None}]


async def test_a_send_from_before_the_first_welcome_is_not_someone_elses(run, acme):
    script = f"""
        const tokens = ["{make_token(acme.name, "bob")}", "{make_token(acme.name, "ada", exp=1)}"];
        const client = new Client(url, {{ token: () => tokens.pop(), WebSocket, minDelay: 20 }});
        console.log(await client.send("private", {{ teams: ["eng"] }}).catch((error) => error.message));
    """
    async with run(script) as program:
        assert "another user or tenant" in await program.line()


async def test_common_mistakes_are_refused_at_once_with_their_cure(run):
    script = """
        for (const mistake of [{ token: Promise.resolve() }, { timeout: Infinity }, { minDelay: NaN }, { cursor: 1 }]) {
          try {
            new Client(url, { token, WebSocket, ...mistake }).close();
            console.log("accepted");
          } catch (error) {
            console.log(error.message);
          }
        }
        const client = new Client(url, { token, WebSocket, subscribe: {} });
        for (const call of [client.send("text"), client.subscribe("eng"), client.unsubscribe(["eng"])]) {
          console.log(await call.catch(({ code, message }) => `${code}: ${message}`));
        }
    """
    async with run(script) as program:
        for start in "The token option", "The timeout", "The timeout", "The cursor":
            assert (await program.line()).startswith(start)
        for start in "Expected a list of team ids", "A filter must", "A filter must":
            assert (await program.line()).startswith(f"bad_request: {start}")


def test_the_package_holds_the_client_its_types_and_its_licence(node_project):
    [package] = node_project.glob("bitmap-gateway-*.tgz")
    with tarfile.open(package) as files:
        names = {name.removeprefix("package/") for name in files.getnames()}
    modules = {path.name for path in SOURCE.glob("*.js")}
    assert names - modules == {"LICENSE", "README.md", "package.json", *(f"types/{name}" for name in DECLARATIONS)}
    assert (SOURCE / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()


def test_the_types_hold_and_their_declarations_are_current(node_project, tmp_path):
    tsc = node_project / "node_modules/.bin/tsc"
    (tmp_path / "node_modules").symlink_to(node_project / "node_modules")
    subprocess.run([tsc, "--project", shutil.copytree(SOURCE, tmp_path / "client"), "--outDir", tmp_path], check=True)
    for name in DECLARATIONS:
        assert (tmp_path / name).read_text() == (SOURCE / "types" / name).read_text(), "Run scripts/client-types"
    subprocess.run([tsc, "--noEmit", "--strict", "--module", "nodenext", "typed.ts"], cwd=node_project, check=True)
