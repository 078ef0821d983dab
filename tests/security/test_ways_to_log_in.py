"""Logging in to Kafka by certificate, OIDC and MSK's tokens, and what a failed login says."""

import time
from contextlib import closing

import pytest
from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
from confluent_kafka import Producer
from msgspec.structs import replace

from sealtrail.base.partition import Partition
from sealtrail.errors import UnavailableError
from sealtrail.kafka.batch_end import batch_end
from sealtrail.kafka.client import KafkaClient
from sealtrail.kafka.reader import BEGINNING, Reader
from sealtrail.kafka_client import config as kafka_config
from sealtrail.kafka_client.config import client_config, producer_config
from sealtrail.kafka_client.error_log import error_log_of
from sealtrail.provision.roles import ROLE_NAMES
from sealtrail.sealer.kafka import KafkaSource
from sealtrail.writer.kafka_sink import KafkaSink
from tests.security.certificates import Authority
from tests.security.issuer import token_endpoint, unsigned_token
from tests.support.waiting import wait_until

# The first test also starts the servers and runs the pipeline.
pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]


def login(secured, way, role="sealer", changes=None):
    kafka = secured.settings(role).kafka
    tls = {"ssl.ca.location": str(secured.authority.file)}
    if way == "certificate":
        file = str(secured.authority.issue(secured.user(role)))
        client = {"security.protocol": "SSL", "ssl.certificate.location": file, "ssl.key.location": file}
        kafka = replace(kafka, bootstrap_servers=secured.mutual_servers, client=tls | client)
    elif way == "msk":
        kafka = replace(kafka, msk_iam_region="eu-west-1", client=tls)
    elif way != "scram":
        client = {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.client.id": secured.user(role),
            "sasl.oauthbearer.client.secret": secured.passwords[role],
            "sasl.oauthbearer.token.endpoint.url": way,
        }
        kafka = replace(kafka, client=tls | client)
    return replace(kafka, client=kafka.client | (changes or {}))


@pytest.fixture(scope="module")
def oidc(secured):
    with token_endpoint({secured.user(role): secured.passwords[role] for role in ROLE_NAMES}) as url:
        yield url


@pytest.fixture
def msk_tokens(monkeypatch):
    """Only MSK can check AWS's signature, so the signer is made to give tokens that this broker takes."""
    given = []

    def give(subject, seconds):
        def sign(region):
            given.append(unsigned_token(subject, seconds))
            return given[-1], (int(time.time()) + seconds) * 1000

        monkeypatch.setattr(MSKAuthTokenProvider, "generate_auth_token", sign)
        monkeypatch.setattr(kafka_config, "MSK_TOKEN_REUSE_SECONDS", 0.001)
        return given

    return give


@pytest.mark.parametrize("way", ["certificate", "oidc", "msk"])
def test_every_kind_of_client_logs_in(sealed, oidc, msk_tokens, way):
    msk_tokens(sealed.user("detector"), 600)
    kafka, topics = login(sealed, oidc if way == "oidc" else way, "detector"), sealed.topics
    cluster = KafkaClient(kafka)  # an admin client that is never polled, a producer and a consumer
    assert cluster.broker_time_ms() > 0
    assert any(cluster.read_topics([topics.events], group=topics.group("detect.test")))
    producer = Producer({**producer_config(kafka), "transactional.id": topics.group(f"detect.{way}")})
    producer.init_transactions(60)
    host, port = kafka.bootstrap_servers.split(":")
    [filled, *_] = (p for p, end in cluster.ends(cluster.partitions(topics.events)).items() if end)
    assert batch_end(client_config(kafka), (host, int(port)), filled, 0, 60) >= 1


def test_clients_outlive_a_change_of_their_logins_name(secured, msk_tokens):
    """As under EKS Pod Identity. The broker drops each connection that logs in again, and takes a new one."""
    msk_tokens(secured.user("detector"), 4)
    kafka, topics = login(secured, "msk", "detector"), secured.topics
    partition = Partition(topics.detector_tallies, 0)
    producer = Producer({**producer_config(kafka), "transactional.id": topics.group("detect.renamed")})
    producer.init_transactions(60)
    with Reader(kafka, group=topics.group("detect.test"), committed_only=True) as reader:
        polls, changed_at = reader.follow({partition: BEGINNING}), time.time()
        wait_until(lambda: next(polls))
        msk_tokens("ANONYMOUS", 4)  # the broker's administrator, so that it has the rights too
        while time.time() < changed_at + 10:
            producer.begin_transaction()
            producer.produce(partition.topic, key=b"", value=(last := str(time.time()).encode()))
            producer.commit_transaction(60)
            wait_until(lambda last=last: any(last in batch.records.values for batch in next(polls).values()))
    assert "SASL" in error_log_of(kafka).described("")  # some login did fail


def test_a_client_that_is_never_polled_outlives_its_token(secured, msk_tokens):
    given = msk_tokens(secured.user("detector"), 3)
    cluster = KafkaClient(login(secured, "msk", "detector"))
    first_expired = time.time() + 3
    wait_until(lambda: time.time() > first_expired and len(given) > 2)
    assert len(cluster.partitions(secured.topics.events)) == 2


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("password", "refused the login"),
        ("authority", "broker's certificate is not trusted"),
        ("no certificate", "refused this client's certificate"),
        ("client secret", "No login token"),
    ],
)
def test_a_failed_login_says_why_and_shows_no_secret(secured, oidc, tmp_path, mistake, message):
    stranger = str(Authority(tmp_path, "stranger").file)
    kafka = {
        "password": login(secured, "scram", changes={"sasl.password": "wrong-secret"}),
        "authority": login(secured, "scram", changes={"ssl.ca.location": stranger}),
        "no certificate": replace(
            login(secured, "certificate"),
            client={"security.protocol": "SSL", "ssl.ca.location": str(secured.authority.file)},
        ),
        "client secret": login(secured, oidc, changes={"sasl.oauthbearer.client.secret": "wrong-secret"}),
    }[mistake]
    kafka, said = replace(kafka, timeout_seconds=1), []

    def explains(attempt):
        with pytest.raises(UnavailableError) as refusal:
            attempt()
        said.append(str(refusal.value))
        return message in said[-1]

    # On a loaded machine, the first attempt's second may pass before the broker has answered.
    with closing(KafkaSink(kafka, secured.topics.events)) as sink, closing(KafkaSource(kafka)) as source:
        wait_until(lambda: explains(lambda: source.describe(secured.topics.events)), 20)
        wait_until(lambda: explains(sink.check), 20)
    assert "wrong-secret" not in "".join(said)
