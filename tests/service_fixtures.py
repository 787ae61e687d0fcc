"""The service on a real socket in this process, over a real Redis wherever one is installed.

Tests import it before pytest loads it as a plugin, hence PYTEST_DONT_REWRITE.
"""

import os
import shutil
import socket
import threading
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from urllib.parse import quote

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from service_rig import on_server, open_rig, wait_until, with_tier

from triage_router import Message, Router
from triage_router.api.base.context import Service
from triage_router.api.server import Server
from triage_router.helpdesk.background import start_workers
from triage_router.queues.stats import read_stats
from triage_router.queues.store import Store
from triage_router.service.base.settings import ApiSettings, WorkerSettings
from triage_router.service.node import Node

EASY = "Where is my parcel? The tracking number shows nothing."
BLOCKED = "I forgot my password and cannot log in to my account"
UNREADABLE = "?? 😀 !!"


def has_redis():
    found = shutil.which("redis-server") is not None
    assert found or os.environ.get("TRIAGE_TEST_REDIS") != "required", "redis-server is not on the path"
    return found


needs_redis = pytest.mark.skipif(
    not has_redis(), reason='No redis-server. Install one, or: eval "$(.ci/redis)"'
)


@dataclass
class Running:
    http: httpx.Client
    node: Node
    server: Server

    def send(self, text, **more):
        return self.http.post("/v1/messages", json={"text": text, **more})

    def route(self, text, **more):
        return self.http.post("/v1/route", json={"text": text, **more}).raise_for_status().json()

    def read(self, message_id, **query):
        return self.http.get(f"/v1/messages/{quote(str(message_id), safe='%')}", params=query).json()

    def result(self, message_id):
        return wait_until(lambda: (found := self.read(message_id))["status"] != "queued" and found)

    def settle(self, text, **more):
        return self.result(self.send(text, **more).raise_for_status().json()["id"])

    def verdict(self, item, label, **more):
        return self.http.post(
            f"/v1/review/{item['id']}", json={"revision": item["revision"], "label": label, **more}
        )

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").raise_for_status().text)
        samples = [each for family in families for each in family.samples if each.name == name]
        assert samples, f"There is no {name}"
        return sum(each.value for each in samples if labels.items() <= each.labels.items())

    @property
    def stats(self):
        return read_stats(self.node.store)


@contextmanager
def running(folder, store, workers=True, **settings):
    own = {each.name: settings.pop(each.name) for each in fields(WorkerSettings) if each.name in settings}
    node = Node(folder, store, WorkerSettings(**{"drain": 0} | own))
    server = Server(Service(node, ApiSettings(**settings)))
    if workers:
        start_workers(node)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
                yield Running(client, node, server)
        finally:
            server.should_exit = True
            thread.join()
            node.close()


def stored(store, but=None):
    """Every key and value, as one text."""
    readers = {
        b"hash": lambda key: client.hgetall(key),
        b"string": lambda key: client.get(key),
        b"set": lambda key: client.smembers(key),
        b"zset": lambda key: client.zrange(key, 0, -1),
        b"stream": lambda key: client.xrange(key),
        b"none": lambda key: None,
    }
    with store.client() as client:
        keys = set(client.keys(f"{store.prefix}*")) - {f"{store.prefix}{but}".encode()}
        return repr({key: readers[client.type(key)](key) for key in sorted(keys)})


@pytest.fixture(scope="session")
def new_store():
    """Makes an empty store: a namespace in one real Redis, or else the stand-in."""
    with open_rig() as rig:
        url = rig.redis().url if has_redis() else None
        yield lambda: Store.connect(url, uuid.uuid4().hex) if url else Store.in_memory()


@pytest.fixture
def rig():
    with open_rig() as made:
        yield made


@pytest.fixture
def start(fitted, new_store, rig):
    with ExitStack() as stack:
        yield lambda folder=fitted, store=None, **settings: stack.enter_context(
            running(folder, store or new_store(), **settings)
        )


@pytest.fixture(scope="session")
def hard(fitted, texts, tmp_path_factory):
    """Messages that the first tier passes on."""
    folder = with_tier(fitted, tmp_path_factory.mktemp("hard") / "router", **on_server("http://127.0.0.1:1"))
    cascade = Router.load(folder).cascade
    states = cascade.begin([cascade.admit(Message(text)) for text in texts])
    return [text for text, state in zip(texts, states, strict=True) if state.reason is None]


@pytest.fixture(scope="session")
def screening(few, tmp_path_factory):
    """A moderation router that allows posts about parcels, and blocks two other harmless topics."""
    posts = [(text, "fine" if label == "order_tracking" else label) for text, label in few]
    path = tmp_path_factory.mktemp("screening")
    Router.fit(
        posts, preset="moderation", safety_model="none", none_label="fine", estimate=True, max_missed=0.1
    ).save(path)
    return path


@pytest.fixture
def model(rig):
    return rig.model_server()


@pytest.fixture
def escalating(fitted, model, rig):
    """Makes a router whose second tier is on `model`."""
    return lambda **server: with_tier(fitted, rig.path("router"), **on_server(model.url, **server))
