from pathlib import Path

import pytest

from sealtrail.errors import ConfigError
from sealtrail.settings.key_files import read_signing_key
from sealtrail.settings.load import load_settings


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_argument_beats_the_variable_which_beats_the_local_file(tmp_path, monkeypatch):
    assert load_settings().kafka.topic_prefix == "sealtrail"
    for name in ("sealtrail", "variable", "argument"):
        (tmp_path / f"{name}.toml").write_text(f'[kafka]\ntopic_prefix = "from-{name}"')
    assert load_settings().kafka.topic_prefix == "from-sealtrail"
    monkeypatch.setenv("SEALTRAIL_CONFIG", "variable.toml")
    assert load_settings().kafka.topic_prefix == "from-variable"
    assert load_settings("argument.toml").kafka.topic_prefix == "from-argument"
    monkeypatch.setenv("SEALTRAIL_KAFKA_TOPIC_PREFIX", "override")
    monkeypatch.setenv("SEALTRAIL_KAFKA_TIMEOUT_SECONDS", "2.5")
    kafka = load_settings("argument.toml").kafka
    assert (kafka.topic_prefix, kafka.timeout_seconds) == ("override", 2.5)


def test_secrets_and_paths_may_hold_any_character_and_a_variable_is_checked(tmp_path, monkeypatch):
    text = '[archive]\nsecret_key = "a\u2013b"\npublic_key_file = "\uff4b.pub" # \u201cours\u201d'
    (tmp_path / "sealtrail.toml").write_text(text)
    assert load_settings().archive.secret_key == "a\u2013b"
    monkeypatch.setenv("SEALTRAIL_ARCHIVE_BUCKET", "\u201caudit\u201d")
    with pytest.raises(ConfigError, match="SEALTRAIL_ARCHIVE_BUCKET holds a curly quote"):
        load_settings()


def test_a_path_is_relative_to_where_it_was_written(tmp_path, monkeypatch):
    config = tmp_path / "etc" / "windows.toml"
    config.parent.mkdir()
    config.write_bytes(b'\xef\xbb\xbf[policy]\r\n\r\nfile = "policy.toml"\r\n')
    assert load_settings(config).policy.file == tmp_path / "etc" / "policy.toml"
    monkeypatch.setenv("SEALTRAIL_POLICY_FILE", "other.toml")
    assert load_settings(config).policy.file == tmp_path / "other.toml"
    monkeypatch.delenv("SEALTRAIL_POLICY_FILE")
    monkeypatch.setenv("SEALTRAIL_ARCHIVE_PREFIX", "policy.toml")
    assert load_settings(config).policy.file == tmp_path / "etc" / "policy.toml"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[kafka", "not valid TOML"),
        ('[kafka]\ntopic_prefix\u00a0= "private"'.encode(), "line 2: .*non-breaking space"),
        ("[archive]\nbucket = \u201cprivate\u201d".encode(), "line 2: .*curly quote"),
        ("[archive]\nretain_days = \uff13".encode(), "line 2: .*full-width"),
        ('[archive]\n\nbucket = "private\u200b"'.encode(), "line 3: .*invisible .*U.200B"),
        ('[kafka]\nbootstrap_servers = "private\uff1a9092"'.encode(), "full-width"),
        ('[archive]\nregion = "private\u20131"'.encode(), "en dash"),
        ("[kafka]".encode("utf-16-le"), "UTF-16"),
        (b"[Kafka]", "Did you mean `kafka`"),
        (b'[kafka]\nbootstrap_server = "private"', "Did you mean `bootstrap_servers`"),
        (b"[kafka]\ntimeout_seconds = 0", "kafka.timeout_seconds"),
        (b'[kafka]\ntopic_prefix = "private name"', "kafka.topic_prefix"),
        (b'[archive]\nretain_days = "private"', "archive.retain_days"),
        (b'[archive]\nsecret_key = {env = "NOT_SET"}', "NOT_SET is empty or not set"),
        (b'[kafka.client]\n"sasl.password" = {file = "absent"}', "file for sasl.password"),
        (b'[kafka.client]\n"sasl.password" = ["private"]', "kafka.client"),
        (b'[kafka]\nmsk_iam_region = "private"', "kafka.msk_iam_region"),
        (b"[policy]\nfile = 3", "policy.file"),
        (b'[gateway]\ntokens_file = ""', "gateway.tokens_file is empty"),
        (b'[console]\ntokens_file = " "', "console.tokens_file is empty"),
        ("[kafka]".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_mistake_is_named_without_its_value(tmp_path, content, message):
    (tmp_path / "sealtrail.toml").write_bytes(content)
    with pytest.raises(ConfigError, match=message) as refusal:
        load_settings()
    assert "private" not in str(refusal.value)


def test_another_empty_path_stops_only_whoever_needs_the_file(tmp_path):
    (tmp_path / "sealtrail.toml").write_text('[sealer]\nsigning_key_file = ""')
    settings = load_settings()
    with pytest.raises(ConfigError, match=r"it is a folder.*An empty path"):
        read_signing_key(settings.sealer.signing_key_file)


@pytest.mark.parametrize(
    "key",
    ["PRIVATE+KEY+name+id+hidden", "sealtrail-privacy-key-v1:hidden", "-----BEGIN PRIVATE KEY-----\nhidden"],
)
@pytest.mark.parametrize(
    "written",
    [
        '[sealer]\nsigning_key_file = {file = "key"}',
        '[privacy]\nkey_file = {env = "KEY"}',
        '[kafka.client]\n"ssl.key.location" = {file = "key"}',
        "SEALTRAIL_GATEWAY_TLS_KEY_FILE",
        "SEALTRAIL_KAFKA_CLIENT_SSL_KEY_LOCATION",
    ],
)
def test_a_key_in_place_of_its_path_is_refused_unprinted(tmp_path, monkeypatch, key, written):
    (tmp_path / "key").write_text(key)
    monkeypatch.setenv(written if written.isupper() else "KEY", key)
    (tmp_path / "sealtrail.toml").write_text("" if written.isupper() else written)
    for reading in (load_settings, lambda: read_signing_key(Path(key))):
        with pytest.raises(ConfigError, match="Give the file's path") as refusal:
            reading()
        assert "hidden" not in str(refusal.value)


def test_a_named_file_must_exist():
    with pytest.raises(ConfigError, match=r"absent\.toml"):
        load_settings("absent.toml")


def test_settings_never_print_their_secrets(monkeypatch):
    monkeypatch.setenv("SEALTRAIL_ARCHIVE_SECRET_KEY", "private")
    settings = load_settings()
    assert settings.archive.secret_key == "private"
    assert "private" not in repr(settings) + repr(settings.archive)


def test_any_value_can_come_from_a_file_or_a_variable(tmp_path, monkeypatch):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc" / "password").write_bytes(b"\xef\xbb\xbf two words \r\n")
    (tmp_path / "etc" / "sealtrail.toml").write_text("""
        [archive]
        secret_key = { env = "VAULT_S3" }
        access_key = { env = "NOT_SET" }
        [kafka.client]
        "sasl.password" = { file = "password" }
        "sasl.username" = { file = "absent" }
        SSL.CA.location = "ca.pem"
        sasl.oauthbearer.assertion.file = "/run/token"
    """)
    monkeypatch.setenv("VAULT_S3", "private")
    monkeypatch.setenv("SEALTRAIL_ARCHIVE_ACCESS_KEY", "override")
    monkeypatch.setenv("SEALTRAIL_KAFKA_CLIENT_SASL_USERNAME", "sealer")
    settings = load_settings("etc/sealtrail.toml")
    assert (settings.archive.access_key, settings.archive.secret_key) == ("override", "private")
    assert settings.kafka.client == {
        "sasl.password": "two words",
        "sasl.username": "sealer",
        "ssl.ca.location": str(tmp_path / "etc" / "ca.pem"),
        "sasl.oauthbearer.assertion.file": "/run/token",
    }


def test_a_variable_can_hold_a_list(monkeypatch):
    monkeypatch.setenv("SEALTRAIL_SEALER_JUNK_MANIFESTS", f"{'a' * 64}, {'b' * 64},")
    assert load_settings().sealer.junk_manifests == ("a" * 64, "b" * 64)


def test_what_kubernetes_sets_for_a_service_named_sealtrail_gateway_is_no_setting(monkeypatch):
    monkeypatch.setenv("SEALTRAIL_GATEWAY_PORT", "tcp://127.0.0.1:80")
    assert load_settings().gateway.port == 4318
