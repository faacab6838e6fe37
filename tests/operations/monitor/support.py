import asyncio
import json
import urllib.error
import urllib.request
from contextlib import closing
from datetime import UTC, datetime
from uuid import uuid4

import msgspec
from prometheus_client.parser import text_string_to_metric_families

from streamapp.connectors.broker import Broker
from streamapp.core.config import Kafka
from streamapp.dev.servers.server import free_port
from streamapp.jobs.messages import RunEvent
from tests.service.project import until

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Process:
    """`serve` with the given roles, on a port of its own unless one is given."""

    def __init__(self, project, transport, *roles, port=None):
        self.port = port or free_port()
        project.set(web__port=self.port)
        options = [f"--role={role}" for role in roles] or ["--workers=1"]
        self.running = project.start("serve", transport, *options)

    def get(self, path):
        """Status and text, or (None, "") while nothing listens."""
        try:
            answer = _DIRECT.open(f"http://127.0.0.1:{self.port}{path}", timeout=30)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        except OSError:
            assert self.running.process.poll() is None, "The process has ended."
            return None, ""
        with closing(answer):
            return answer.status, answer.read().decode()

    def answers(self, path, status=200):
        def text():
            found, text = self.get(path)
            return found == status and text

        return until(text, 90, f"{path} to answer {status}")

    def stats(self, condition=bool, seconds=90):
        """The first /stats that meets the condition."""
        seen = [None]

        def met():
            status, text = self.get("/stats")
            seen[0] = text
            return status == 200 and condition(json.loads(text))

        until(met, seconds, ["other figures than", seen])
        return json.loads(seen[0])

    def metrics(self):
        families = text_string_to_metric_families(self.answers("/metrics"))
        return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}


def connection(name, server):
    lines = (f"{key} = {json.dumps(value)}" for key, value in ({"url": server.url} | server.options).items())
    return "\n".join([f"[connections.{name}]", *lines, ""])


def on_broker(project, action):
    async def act():
        settings = Kafka(prefix=project.environment["STREAMAPP_KAFKA__PREFIX"])
        broker = Broker(project.environment["STREAMAPP_BROKER_URL"], settings)
        try:
            return await action(broker)
        finally:
            await broker.close()

    return asyncio.run(act())


def snapshot(**values):
    now = datetime.now(UTC)
    blank = RunEvent(
        uuid4(), 1, uuid4(), "a.xml", "items", "", "PROCESSING", 0, 0, 0, 0, {}, 0, 0, now, now, None
    )
    return msgspec.structs.replace(blank, **values)


# A run with no job, which only a test moves on. $3 is how many seconds ago it changed, and ended if it has.
ADD_RUN = """
WITH file AS (
    INSERT INTO files (id, pipeline, sender, name, origin, size, state)
    VALUES (gen_random_uuid(), 'items', 'acme', $1, '', 1, 'PERSISTED') RETURNING id
)
INSERT INTO runs (id, file_id, file_name, pipeline, code, owner, plan, stage, records, accepted,
    rejected, reasons, changed_at, ended_at)
SELECT gen_random_uuid(), id, $1, 'items', 'code', 'service', '{}', $2, 10, 7, 3, '{"positive": 3}', at,
    CASE WHEN $2 IN ('COMPLETED', 'REJECTED', 'SUPERSEDED') THEN at END
FROM file, (SELECT now() - $3 * interval '1 second') AS moment (at)
RETURNING id::text
"""
