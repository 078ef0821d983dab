"""Finds Java, Kafka and MinIO, and fetches what is missing into the user's cache."""

import asyncio
import contextlib
import hashlib
import logging
import os
import re
import shutil
import ssl
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from pathlib import Path

import platformdirs
from cryptography import x509
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, pkcs12

from sealtrail.base.files import file_lock
from sealtrail.errors import UnavailableError

log = logging.getLogger(__name__)

OLDEST_JAVA = 17
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
_TRUST_STORE_PASSWORD = "changeit"  # Java needs one, but the store holds only public certificates


def minio() -> Path:
    return from_conda_forge("minio-server", "2025.01.20") / "bin" / "minio"


@cache
def java() -> Path:
    installed = shutil.which("java")
    if installed and _java_properties(Path(installed))[0] >= OLDEST_JAVA:
        return Path(installed).absolute()
    return from_conda_forge("openjdk", "21") / "lib" / "jvm" / "bin" / "java"


def kafka_jars() -> Path:
    pom = files(__package__).joinpath("pom.xml").read_bytes()
    name = f"kafka-{hashlib.sha256(pom).hexdigest()[:12]}"
    return cached(name, "Apache Kafka from Maven Central", lambda folder: run_maven(pom, folder))


def _java_properties(program: Path) -> tuple[int, str]:
    """Its major version and home. The version is 0 for a stub, such as macOS ships."""
    answer = subprocess.run([program, "-XshowSettings:properties", "-version"], capture_output=True)
    text = os.fsdecode(answer.stderr)
    version = re.search(r"java\.specification\.version = (\d+)", text)
    home = re.search(r"java\.home = (.+)", text)
    return (int(version[1]), home[1]) if version and home else (0, "")


def _cache_root() -> Path:
    return platformdirs.user_cache_path("sealtrail")


def cached(name: str, what: str, fill: Callable[[Path], None]) -> Path:
    """Fills a folder once. A marker file says that it is whole, as conda packages cannot be moved."""
    folder = _cache_root() / name
    whole = folder / ".complete"
    if whole.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with file_lock(folder.parent / f"{name}.lock", f"another process that is fetching {what}"):
        if not whole.exists():
            log.info("Fetching %s into %s (needed only once).", what, folder)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            whole.touch()
    return folder


def from_conda_forge(package: str, version: str, *, alone: bool = False) -> Path:
    """`alone` leaves out the package's dependencies."""

    async def install(prefix: Path) -> None:
        import rattler

        downloads = _cache_root() / "conda"
        records = await rattler.solve(
            ["conda-forge"],
            [f"{package} {version}.*"],
            gateway=rattler.Gateway(cache_dir=downloads / "repodata"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        wanted = [record for record in records if not alone or record.name.normalized == package]
        await rattler.install(wanted, prefix, cache_dir=downloads / "packages", show_progress=False)

    def fill(prefix: Path) -> None:
        try:
            asyncio.run(install(prefix))
        except ImportError:
            raise
        except Exception as error:  # rattler's errors share no base class
            raise UnavailableError(
                f"Cannot fetch {package} from conda-forge ({error}).",
                fix="Check the network and try again. Behind a proxy, set HTTPS_PROXY, and SSL_CERT_FILE "
                "if it has its own certificate.",
            ) from None

    return cached(f"{package}-{version}", f"{package} {version} from conda-forge", fill)


def run_maven(pom: bytes, folder: Path) -> None:
    java_home = _java_properties(java())[1]
    maven = shutil.which("mvn") or from_conda_forge("maven", "3.9", alone=True) / "bin" / "mvn"
    # A folder of its own, so that a Maven left over from a killed fetch cannot write into this one.
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        work = Path(scratch)
        (work / "pom.xml").write_bytes(pom)
        options = ["-XX:TieredStopAtLevel=1", *_trust_options(work), os.environ.get("MAVEN_OPTS", "")]
        answer = subprocess.run(
            [
                *(maven, "--batch-mode", "--quiet", "--strict-checksums", _COPY_JARS),
                *("-Dmaven.repo.local=repository", "-DoutputDirectory=jars", "-DincludeScope=runtime"),
            ],
            cwd=work,
            env={**os.environ, "JAVA_HOME": java_home, "MAVEN_OPTS": " ".join(options)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if answer.returncode:
            reason = "\n".join(answer.stdout.strip().splitlines()[:3])
            raise UnavailableError(
                f"Maven could not fetch jars:\n{reason}\nCheck the network and try again. Behind a proxy, "
                "name it in ~/.m2/settings.xml, and set SSL_CERT_FILE if it has its own certificate."
            )
        for jar in (work / "jars").iterdir():
            jar.rename(folder / jar.name)


def _trust_options(work: Path) -> list[str]:
    """Make Java trust the authorities that Python does. It ignores SSL_CERT_FILE and has its own list."""
    if "SSL_CERT_FILE" not in os.environ and not java().is_relative_to(_cache_root()):
        return []
    entries = []
    for number, encoded in enumerate(ssl.create_default_context().get_ca_certs(binary_form=True)):
        # Common bundles hold a few old roots that cryptography warns of, or refuses.
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError):
            entries.append(pkcs12.PKCS12Certificate(x509.load_der_x509_certificate(encoded), b"%d" % number))
    if not entries:
        return []
    store = pkcs12.serialize_java_truststore(entries, BestAvailableEncryption(_TRUST_STORE_PASSWORD.encode()))
    (work / "trust.p12").write_bytes(store)
    return [
        "-Djavax.net.ssl.trustStore=trust.p12",
        f"-Djavax.net.ssl.trustStorePassword={_TRUST_STORE_PASSWORD}",
    ]
