"""The overlay for existing servers at work: a process for each pod, with its command, variables and probes.

Only the addresses differ: those of the servers, and each pod's own, which is a free port on loopback.
"""

import asyncio
import re
import secrets
from contextlib import ExitStack
from urllib.parse import urlsplit

import psutil
import pytest
from lxml import etree
from prometheus_client.parser import text_string_to_metric_families

from streamapp import try_file
from streamapp.connectors.broker import Broker
from streamapp.core.config import Kafka
from streamapp.core.roles import Role
from tests.deploy.image import ROOT
from tests.deploy.manifests import SECRET, built, mounted, of_kind, templates, variables
from tests.deploy.pods import get, mount, started, times_outside_spool, wait_for_probe
from tests.servers import asyncssh_server
from tests.servers.running import HOST, free_ports
from tests.service.project import query, until

SAMPLE = ROOT / "examples/payments.xml"
AGENTS = "from streamapp.agents import app\n\napp.Table('mine')\n"


@pytest.fixture
def sftp(tmp_path):
    with asyncssh_server(tmp_path / "sftp") as server:
        yield server


@pytest.fixture
def cluster_secrets(database_url, broker_url, sftp):
    password = urlsplit(database_url).password
    return {
        "streamapp": SECRET | {"database-password": password},
        "streamapp-keys": {
            "sftp-key": (sftp.keys / "client").read_text(),
            "known_hosts": (sftp.keys / "known_hosts").read_text(),
        },
        "streamapp-variables": {
            "STREAMAPP_DATABASE_URL": database_url.replace(f":{password}", ""),
            "STREAMAPP_AGENTS": "mine.py",
            "STREAMAPP_BROKER_URL": broker_url,
            "STREAMAPP_CONNECTIONS__BANK__URL": sftp.url,
            "STREAMAPP_KAFKA__PREFIX": f"t{secrets.token_hex(6)}",
            "STREAMAPP_PIPELINES__PAYMENTS__SETTLE": "0s",
            "STREAMAPP_JOBS__CHUNK_BYTES": "1000",  # so that the small sample makes several chunks
        },
    }


@pytest.mark.timeout(600)
def test_a_file_goes_through_the_roles(image, cluster_secrets, sftp, database_url, broker_url, tmp_path):
    objects = built("existing-servers", components=True)
    pods = {name.removeprefix("streamapp-"): each["spec"] for name, each in templates(objects).items()}
    ports = dict(zip(pods, free_ports(len(pods)), strict=True))
    mount(image, mounted(objects, pods["ingest"], cluster_secrets) | {"/app/mine.py": AGENTS})
    (sftp.folder / "acme/in").mkdir(parents=True)
    (sftp.folder / "acme/in/a.xml").write_bytes(SAMPLE.read_bytes())
    before = times_outside_spool(image)

    def start(name):
        [container] = pods[name]["containers"]
        environment = variables(objects, container, cluster_secrets)
        if name != "migrate":
            assert container["ports"] == [
                {"name": "web", "containerPort": int(environment["STREAMAPP_WEB__PORT"])}
            ]
            environment |= {"STREAMAPP_WEB__HOST": HOST, "STREAMAPP_WEB__PORT": str(ports[name])}
            environment["STREAMAPP_WEB__AGENTS_PORT"] = "0"
        return stack.enter_context(started(image, container["args"], environment, tmp_path / f"{name}.log"))

    with ExitStack() as stack:
        running = {name: start(name) for name in pods}  # all at once, as `kubectl apply` has it
        assert running.pop("migrate").process.wait(180) == 0
        assert set(running) == set(Role)
        for role, process in running.items():
            for kind in ("startupProbe", "readinessProbe", "livenessProbe"):
                probe = pods[role]["containers"][0][kind]
                assert probe["httpGet"]["port"] == "web"
                wait_for_probe(process, ports[role], probe["httpGet"]["path"], probe["timeoutSeconds"])
            assert 0 not in psutil.Process(process.pid).uids()

        check_the_file(database_url, sftp.folder)
        check_the_rules(objects, ports["status"])
        until(lambda: '"mine"' in get(ports["status"], "/table/", SECRET["metrics-token"])[1], what="agents")
        asyncio.run(check_the_scaling(objects, broker_url, cluster_secrets["streamapp-variables"]))

        for process in running.values():
            process.process.terminate()
        for role, process in running.items():
            assert process.process.wait(pods[role]["terminationGracePeriodSeconds"]) == 0
    assert times_outside_spool(image) == before


def check_the_file(database_url, folder):
    statement = "SELECT accepted, rejected FROM run_status WHERE state = 'COMPLETED'"
    expected = try_file("sepa", SAMPLE)
    counts = until(lambda: query(database_url, statement), 180, "the run")
    assert counts == [{"accepted": expected.accepted, "rejected": expected.rejected}]
    [receipt], [result] = folder.glob("acme/out/a.*.xml"), folder.glob("results/*.xml")
    assert "pain.002" in etree.parse(receipt).getroot().tag
    assert len(etree.parse(result).getroot())
    until(lambda: (folder / "acme/processed/a.xml").exists(), what="the archive")


def check_the_rules(objects, port):
    """Each rule finds a series with its name, its matchers and the labels that it groups by or shows."""
    [endpoint] = of_kind(objects, "PodMonitor")["streamapp"]["spec"]["podMetricsEndpoints"]
    token = SECRET[endpoint["authorization"]["credentials"]["key"]]
    assert get(port, endpoint["path"])[0] == 401
    until(lambda: "\nstreamapp_runs_total" in get(port, endpoint["path"], token)[1], 120, "the tables")
    families = text_string_to_metric_families(get(port, endpoint["path"], token)[1])
    samples = [sample for family in families for sample in family.samples]
    [group] = of_kind(objects, "PrometheusRule")["streamapp"]["spec"]["groups"]
    for rule in group["rules"]:
        [name] = re.findall(r"streamapp_\w+", rule["expr"])
        matchers = set(re.findall(r'(\w+)="(\w+)"', rule["expr"]))
        grouped = set(re.findall(r"\w+", "".join(re.findall(r"by \((.*?)\)", rule["expr"])))) - {"namespace"}
        assert set(re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"])) <= grouped
        found = [each.labels for each in samples if each.name == name]
        assert any(matchers <= labels.items() and grouped <= set(labels) for labels in found), rule["alert"]


async def check_the_scaling(objects, broker_url, settings):
    """The group that KEDA watches is the one that reads the chunks."""
    [trigger] = of_kind(objects, "ScaledObject")["streamapp-process"]["spec"]["triggers"]
    group, topic = (
        trigger["metadata"][key].replace(Kafka().prefix, settings["STREAMAPP_KAFKA__PREFIX"], 1)
        for key in ("consumerGroup", "topic")
    )
    broker = Broker(broker_url, Kafka())
    async with asyncio.timeout(60):
        while not (offsets := await broker.committed(group)):
            await asyncio.sleep(0.2)
    assert {name for name, _ in offsets} == {topic}
