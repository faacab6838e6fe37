import asyncio
import json
import uuid
from contextlib import aclosing

import pytest

from streamapp.errors import OutageError, UsageError
from streamapp.places import bucket_events
from streamapp.places.bucket_events import event_paths, sqs_events
from tests.places.sites import until
from tests.servers import link_to, sqs_server


def from_aws(*keys, name="ObjectCreated:Put"):
    about = [{"bucket": {"name": "core"}, "object": {"key": key, "size": 3}} for key in keys]
    return json.dumps({"Records": [{"eventSource": "aws:s3", "eventName": name, "s3": s3} for s3 in about]})


def from_sns(key):
    return json.dumps({"Type": "Notification", "Subject": "Amazon S3", "Message": from_aws(key)})


def from_event_bridge(key, kind="Object Created"):
    return json.dumps({"source": "aws.s3", "detail-type": kind, "detail": {"object": {"key": key}}})


def from_minio(key):
    records = json.loads(from_aws(key.replace("/", "%2F"), name="s3:ObjectCreated:Put"))
    return json.dumps({"EventName": "s3:ObjectCreated:Put", "Key": f"core/{key}"} | records)


@pytest.mark.parametrize("event", [from_aws, from_sns, from_event_bridge, from_minio])
def test_a_key_is_decoded_exactly_once(event):
    assert event_paths(event("in/M%C3%A4rz+a%2Bb%2520.xml").encode()) == ["/in/März a+b%20.xml"]


def test_a_record_that_is_not_understood_hides_no_other():
    assert event_paths(from_aws("a.xml", None, "b.xml").encode()) == ["/a.xml", "/b.xml"]


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b'"\xff"',
        b"<Document/>",
        b"null",
        b"[" * 100_000,
        b'{"Records": 3}',
        b'{"Records": [3, {"s3": []}]}',
        b'{"Service": "Amazon S3", "Event": "s3:TestEvent"}',
        b'{"Type": "Notification", "Message": "hello"}',
        from_aws("a.xml", name="ObjectRemoved:Delete").encode(),
        from_event_bridge("a.xml", "Object Deleted").encode(),
    ],
    ids=lambda body: repr(body[:30]),
)
def test_anything_else_names_no_path(body):
    assert event_paths(body) == []


@pytest.fixture(scope="module")
def sqs():
    with sqs_server() as server:
        yield server


@pytest.fixture
def queue(sqs, monkeypatch):
    monkeypatch.setattr(bucket_events, "WAIT_SECONDS", 1)
    return sqs.new_queue(uuid.uuid4().hex)


async def test_messages_give_their_paths_and_are_deleted(sqs, queue):
    names = [f"{number}.xml" for number in range(12)]
    for name in names:
        sqs.send(queue, from_aws(name))
    paths = []
    async with asyncio.timeout(20), aclosing(sqs_events(queue, sqs.options)) as events:
        while len(paths) < len(names):
            paths += await anext(events)
    assert sorted(paths) == sorted(f"/{name}" for name in names)
    assert sqs.count(queue) == 0


async def test_other_messages_are_deleted_and_wake_nobody(sqs, queue):
    sqs.send(queue, "hello")
    async with asyncio.timeout(20), aclosing(sqs_events(queue, sqs.options)) as events:
        first = asyncio.ensure_future(anext(events))
        await until(lambda: sqs.count(queue) == 0)
        sqs.send(queue, from_sns("a.xml"))
        assert await first == ["/a.xml"]


async def test_the_endpoint_of_the_bucket_is_not_asked_for_the_queue(sqs, queue):
    sqs.send(queue, from_aws("a.xml"))
    with link_to(sqs.port) as bucket:
        options = sqs.options | {"endpoint": f"http://127.0.0.1:{bucket.port}"}
        async with aclosing(sqs_events(queue, options)) as events:
            assert await anext(events) == ["/a.xml"]
        assert bucket.connections == 0


@pytest.mark.parametrize(
    ("host", "region"),
    [
        ("sqs.eu-central-1.amazonaws.com", "eu-central-1"),
        ("vpce-1.sqs.us-gov-west-1.vpce.amazonaws.com", "us-gov-west-1"),
        ("sqs.bank.example", "given"),
    ],
)
def test_the_region_comes_from_the_url(host, region):
    assert bucket_events._queue_options(f"https://{host}/1/in", {"region": "given"}).region == region


@pytest.mark.parametrize("fault", ["cut", "stall"])
async def test_a_broken_link_is_an_outage(sqs, queue, fault):
    with link_to(sqs.port) as link, pytest.raises(OutageError, match="cannot be reached"):
        getattr(link, fault)()
        url = queue.replace(f":{sqs.port}/", f":{link.port}/")
        await anext(sqs_events(url, sqs.options | {"timeout": 0.1}))


async def test_a_wrong_setting_is_named(sqs, queue):
    with pytest.raises(UsageError, match="Check the URL"):
        await anext(sqs_events(f"{queue}-missing", sqs.options))
    with pytest.raises(UsageError, match="no credentials"):
        await anext(sqs_events(queue, {}))
    with pytest.raises(UsageError, match="Write it as"):
        await anext(sqs_events("arn:aws:sqs:eu-central-1:1:in", sqs.options))
