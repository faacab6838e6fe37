"""Fetches Kafka with Maven: no broker is packaged for PyPI, Debian or conda-forge."""

import os
import shutil
import ssl
import tempfile
from pathlib import Path

from streamapp.errors import StreamappError
from streamapp.local import programs
from streamapp.local.commands import run

KAFKA_VERSION = "4.1.1"


def kafka_jars() -> Path:
    """The folder with the broker's jars, fetched on first use."""
    return programs.installed(f"kafka-{KAFKA_VERSION}", _fetch)


def _fetch(folder: Path, lock: int) -> None:
    maven = shutil.which("mvn") or programs.conda_bin("maven", "3") / "mvn"
    environment = {name: value for name, value in os.environ.items() if name != "JAVA_HOME"}
    environment["PATH"] = os.pathsep.join([str(programs.java().parent), *os.get_exec_path()])
    command = [
        *(maven, "--batch-mode", "--quiet", "--update-snapshots", "--strict-checksums"),
        *("-Dmaven.repo.local=repository", f"-Dkafka.version={KAFKA_VERSION}", "-DoutputDirectory=.."),
        "dependency:copy-dependencies",
    ]
    with tempfile.TemporaryDirectory(dir=folder) as project:
        shutil.copy(Path(__file__).with_name("pom.xml"), project)

        def run_maven() -> None:
            run("Fetching Kafka with Maven", command, cwd=project, env=environment, pass_fds=[lock])

        try:
            run_maven()
        except StreamappError as error:
            # Java has its own list of authorities, which lacks that of a company's proxy or mirror.
            authorities = ssl.get_default_verify_paths().cafile
            if "PKIX" not in str(error) or not authorities:
                raise
            Path(project, "trusted.p12").write_bytes(_trust_store(Path(authorities)))
            trust = " -Djavax.net.ssl.trustStore=trusted.p12"
            environment["MAVEN_OPTS"] = environment.get("MAVEN_OPTS", "") + trust
            run_maven()


def _trust_store(bundle: Path) -> bytes:
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

    certificates = x509.load_pem_x509_certificates(bundle.read_bytes())
    named = [pkcs12.PKCS12Certificate(each, b"%d" % number) for number, each in enumerate(certificates)]
    return pkcs12.serialize_java_truststore(named, NoEncryption())
