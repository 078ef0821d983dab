import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.signers.services import Kms, running_vault


@pytest.fixture
def kms(monkeypatch):
    with Kms() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture(scope="module")
def vault(tmp_path_factory):
    with running_vault(tmp_path_factory.mktemp("vault")) as server:
        yield server


@pytest.fixture
def transit_key(vault, monkeypatch):
    name, token = vault.new_key()
    env = {"VAULT_ADDR": vault.address, "VAULT_TOKEN": token}
    for variable, value in env.items():
        monkeypatch.setenv(variable, value)
    return SimpleNamespace(name=name, uri=f"hashivault://{name}", env=env)


@pytest.fixture(scope="session")
def softhsm(tmp_path_factory):
    """One token for the session, because a process loads the module and reads its settings only once."""
    import pkcs11

    if not (util := shutil.which("softhsm2-util")):
        pytest.fail("softhsm2-util is not on PATH. .ci/run installs softhsm2 on Debian.", pytrace=False)
    module = next(Path(util).parents[1].glob("lib*/softhsm/libsofthsm2.so"))
    folder = tmp_path_factory.mktemp("softhsm")
    (folder / "tokens").mkdir()
    (folder / "conf").write_text(f"directories.tokendir = {folder / 'tokens'}\n")
    (folder / "pin").write_bytes(b"\xef\xbb\xbf4711\r\n")
    env = {"SOFTHSM2_CONF": str(folder / "conf")}
    initialise = [
        util,
        "--init-token",
        "--free",
        "--label",
        "audit keys",
        "--pin",
        "4711",
        "--so-pin",
        "0815",
    ]
    subprocess.run(initialise, env=env, check=True, capture_output=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SOFTHSM2_CONF", env["SOFTHSM2_CONF"])
        token = pkcs11.lib(str(module)).get_token(token_label="audit keys")
    with token.open(rw=True, user_pin="4711") as session:
        curve = {pkcs11.Attribute.EC_PARAMS: bytes.fromhex("06032b6570")}  # Ed25519's OID
        session.create_domain_parameters(pkcs11.KeyType.EC_EDWARDS, curve, local=True).generate_keypair(
            mechanism=pkcs11.Mechanism.EC_EDWARDS_KEY_PAIR_GEN, store=True, label="sealer", id=b"\xff\x01"
        )
    uri = f"pkcs11:token=audit%20keys;object=sealer?module-path={module}&pin-source=file:{folder / 'pin'}"
    return SimpleNamespace(uri=uri, env=env)
