"""examples/analytics, with a topic of the test's own."""

import asyncio
import json
import shutil
import subprocess
import sys
from pathlib import Path

from streamapp.connectors.broker import Broker
from streamapp.core.config import Kafka
from streamapp.operations.monitor.lag import lag_of
from tests.agents.support import get, send
from tests.service.project import until

EXAMPLES = Path(__file__).parents[2] / "examples"
IBAN = "DE28100100100123456701"  # the sample pays it 1250.00


def has_committed_all(broker_url, prefix):
    """Only then does a kill repeat no message."""

    async def ask():
        broker = Broker(broker_url, Kafka())
        try:
            read = [name for name in await broker.topics() if name.startswith(prefix) and "payments" in name]
            return len(read) == 2 and not (await lag_of(broker, f"{prefix}.agents", read)).total()
        finally:
            await broker.close()

    return asyncio.run(ask())


def test_the_totals_outlive_a_kill_under_dev_and_under_faust(kafka_project, broker_url):
    project, port = kafka_project, kafka_project.environment["STREAMAPP_WEB__PORT"]
    prefix, sample = project.environment["STREAMAPP_KAFKA__PREFIX"], (EXAMPLES / "payments.xml").read_text()
    topic = f"{prefix}-payments"
    shutil.copytree(EXAMPLES / "analytics", project.folder, dirs_exist_ok=True)
    project.write("totals.py", (project / "totals.py").read_text().replace('"payments"', repr(topic)))
    project.set(pipelines__payments__outputs__stream=f"kafka:{topic}", kafka__partitions=2)

    def wait_for_payments(count):
        until(lambda: get(port, f"/table/counted/{IBAN}/") == (200, count), what=f"{count} payments")
        until(lambda: has_committed_all(broker_url, prefix))
        assert get(port, f"/table/counted/{IBAN}/") == (200, count)
        assert get(port, f"/totals/{IBAN}/") == (200, {"iban": IBAN, "today": f"{1250 * count}.00"})

    project.write("inbox/first.xml", sample)
    dev = project.start("dev", "--workers", 1)
    wait_for_payments(1)
    (agents,) = dev.children("agents")
    agents.kill()
    project.write("inbox/second.xml", sample + "\n")
    wait_for_payments(2)
    project.wait_for("second.xml")
    assert dev.stop() == 0
    report = subprocess.check_output([sys.executable, "report.py"], cwd=project.folder, text=True)
    assert [IBAN, "2", "2500.00"] in map(str.split, report.splitlines())

    for count in (3, 4):
        send(broker_url, topic, json.dumps({"iban": IBAN, "amount": "1250.00"}).encode())
        faust = project.start("-A", "totals", "worker", "--web-port", port, program="faust")
        wait_for_payments(count)
        assert get(port, "/table/", Host="other.example")[0] == 403
        faust.kill()
