"""Builds the two outside readers, fetching Go, a JDK and Maven if they are not on PATH."""

import os
import shutil
import subprocess
from hashlib import sha256
from pathlib import Path

from sealtrail.stack import programs

HERE = Path(__file__).parent


def go_checker(folder):
    go = shutil.which("go") or programs._from_conda_forge("go-nocgo", "1.26") / "bin" / "go"
    build = [go, "build", "-buildvcs=false", "-o", folder / "check", "."]
    subprocess.run(build, cwd=HERE / "go", env={**os.environ, "CGO_ENABLED": "0"}, check=True)
    return [folder / "check"]


def java_reader():
    pom = (HERE / "java" / "pom.xml").read_bytes()
    name = f"avro-{sha256(pom).hexdigest()[:12]}"
    jars = programs._cached(name, "Apache Avro", lambda folder: programs._run_maven(pom, folder))
    java = programs.java()
    if b"jdk.compiler" not in subprocess.run([java, "--list-modules"], capture_output=True).stdout:
        java = programs._from_conda_forge("openjdk", "21") / "lib" / "jvm" / "bin" / "java"
    return [java, "-XX:TieredStopAtLevel=1", "-cp", jars / "*", HERE / "java" / "ReadArchive.java"]
