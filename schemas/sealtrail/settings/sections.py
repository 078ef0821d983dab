"""Every setting, with its default and its limits."""

from pathlib import Path
from typing import Annotated, Literal, TypeVar, get_args

from msgspec import Meta, Struct, field, structs

from sealtrail.errors import ConfigError

MIB = 1 << 20
MAX_RETAIN_DAYS = 36_500  # S3 locks an object for at most 100 years
MODES = ("block", "spool", "observe")
CONTENT_MODES = ("locked", "erasable")
SEVERITIES = ("debug", "info", "warning", "error", "critical")
ALERT_SEVERITIES = ("informational", "low", "medium", "high", "critical")  # OCSF's severity_id 1 to 5
DESTINATION_NAME = r"\A[A-Za-z0-9_-]{1,64}\Z"
ConsoleRole = Literal["viewer", "analyst", "reviewer", "auditor", "officer"]
CONSOLE_ROLES: tuple[ConsoleRole, ...] = get_args(ConsoleRole)
T = TypeVar("T")


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"  # sections hold passwords


class KafkaSettings(Section, frozen=True, kw_only=True):
    bootstrap_servers: str | None = None
    # Names every topic and consumer group, so that deployments can share a cluster.
    topic_prefix: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._-]{0,99}\Z")] = "sealtrail"
    timeout_seconds: Annotated[float, Meta(ge=1, le=600)] = 15
    # Logs in to Amazon MSK with the process's AWS credentials.
    msk_iam_region: Annotated[str, Meta(pattern=r"\A[a-z]{2,4}(-[a-z]+)+-[0-9]+\Z")] | None = None
    # Passed to librdkafka: TLS, SASL and tuning.
    client: dict[str, str | int | float | bool] = {}


class ArchiveSettings(Section, frozen=True, kw_only=True):
    bucket: str | None = None
    prefix: str = ""
    endpoint_url: str | None = None
    region: str | None = None
    access_key: str | None = None
    secret_key: str | None = None
    # Every write asks for SSE-KMS under this key. On AWS, give its ARN.
    kms_key_id: str | None = None
    timeout_seconds: Annotated[float, Meta(ge=1, le=600)] = 15
    # No default: a COMPLIANCE lock cannot be shortened.
    retain_days: Annotated[int, Meta(ge=1, le=MAX_RETAIN_DAYS)] | None = None
    public_key_file: Path | None = None
    # Where erasable content is kept. It shares the archive's endpoint, credentials, prefix and KMS key.
    content_bucket: str | None = None
    # How long content is locked, after which it expires. Default: retain_days.
    content_retain_days: Annotated[int, Meta(ge=1, le=MAX_RETAIN_DAYS)] | None = None
    # After this many days, a schedule may excise content that holds personal data.
    personal_data_days: Annotated[int, Meta(ge=1, le=MAX_RETAIN_DAYS)] | None = None
    # Where `table` keeps the Parquet table. It too shares the endpoint, credentials, prefix and KMS key.
    table_bucket: str | None = None
    # How many days back the table reaches. Default: as far as the archive.
    table_days: Annotated[int, Meta(ge=1, le=MAX_RETAIN_DAYS)] | None = None

    @property
    def root(self) -> str:
        """What every key starts with. It is empty, or ends in a slash."""
        return f"{self.prefix.strip('/')}/".lstrip("/")

    @property
    def content_days(self) -> int | None:
        return self.content_retain_days or self.retain_days


class GatewaySettings(Section, frozen=True, kw_only=True):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65_535)] = 4318
    tokens_file: Path | None = None
    tls_cert_file: Path | None = None
    tls_key_file: Path | None = None
    allow_plaintext: bool = False
    signing_key_file: Path | None = None
    max_request_bytes: Annotated[int, Meta(ge=1024, le=128 * MIB)] = 16 * MIB
    max_events_per_second: Annotated[float, Meta(ge=0.001, le=1e9)] = 5000
    max_agents_per_token: Annotated[int, Meta(ge=1, le=1_000_000)] = 10_000


class ConsoleSettings(Section, frozen=True, kw_only=True):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65_535)] = 8470
    # The address at which people reach it. Default: http://localhost:PORT.
    url: str | None = None
    tls_cert_file: Path | None = None
    tls_key_file: Path | None = None
    tokens_file: Path | None = None
    login_hours: Annotated[float, Meta(gt=0, le=168)] = 8
    # The OpenID Connect provider.
    issuer: str | None = None
    client_id: str | None = None
    client_secret: str | None = None
    scopes: tuple[str, ...] = ("email", "profile")
    name_claim: str = "email"
    groups_claim: str = "groups"
    viewer_groups: tuple[str, ...] = ()
    analyst_groups: tuple[str, ...] = ()
    reviewer_groups: tuple[str, ...] = ()
    auditor_groups: tuple[str, ...] = ()
    officer_groups: tuple[str, ...] = ()

    def groups_of(self, role: ConsoleRole) -> tuple[str, ...]:
        groups: tuple[str, ...] = getattr(self, f"{role}_groups")
        return groups


class SealerSettings(Section, frozen=True, kw_only=True):
    signing_key_file: Path | None = None
    # In place of the file: a key that stays in AWS KMS, Vault, OpenBao or a PKCS#11 token.
    signing_key_uri: str | None = None
    period_seconds: Annotated[int, Meta(ge=1, le=86_400)] = 3600
    grace_seconds: Annotated[float, Meta(ge=0, le=3600)] = 30
    checkpoint_seconds: Annotated[float, Meta(ge=0.1, le=3600)] = 10
    max_segment_bytes: Annotated[int, Meta(ge=1024, le=64 * MIB)] = 64 * MIB
    max_spool_bytes: Annotated[int, Meta(ge=1024)] = 4096 * MIB
    spool_dir: Path | None = None
    # Whether sealers put legal holds on new objects. Turn it off if `hold apply --follow` runs instead.
    apply_holds: bool = True
    # SHA-256 of manifests under unknown keys that the operator has declared junk.
    junk_manifests: tuple[Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")], ...] = ()


class AnchorSettings(Section, frozen=True, kw_only=True):
    # RFC 3161 time-stamp authorities. Each is asked for every anchor.
    tsa_urls: Annotated[tuple[str, ...], Meta(max_length=16)] = ()
    # If set, a time stamp counts only if it leads to one of these roots.
    tsa_root_file: Path | None = None
    witness_policy_file: Path | None = None
    # The anchor log's name. Default: it follows from the deployment's first key.
    origin: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9._/@:-]{1,200}\Z")] | None = None
    timeout_seconds: Annotated[float, Meta(ge=0.1, le=120)] = 10

    @property
    def is_on(self) -> bool:
        return bool(self.tsa_urls or self.witness_policy_file)


class PolicySettings(Section, frozen=True, kw_only=True):
    file: Path | None = None
    # Guards and detectors take the published policy, and not the file.
    follow: bool = False


class OfficerSettings(Section, frozen=True, kw_only=True):
    # The key with which this user's acts are signed: a file, or else one in a KMS, Vault or an HSM.
    signing_key_file: Path | None = None
    signing_key_uri: str | None = None


class RulesSettings(Section, frozen=True, kw_only=True):
    # The folder of Sigma rules that the detectors run.
    dir: Path | None = None


class RecorderSettings(Section, frozen=True, kw_only=True):
    mode: str = "block"
    retry_seconds: Annotated[float, Meta(ge=1, le=86_400)] = 300
    spool_dir: Path | None = None
    max_spool_bytes: Annotated[int, Meta(ge=64 * 1024)] = 1024 * MIB
    min_severity: str = "debug"
    full_prompts: bool = False
    signing_key_file: Path | None = None
    close_on_sigterm: bool = True

    def __post_init__(self) -> None:
        for name, choices in (("mode", MODES), ("min_severity", SEVERITIES)):
            if (choice := str(getattr(self, name)).strip().lower()) not in choices:
                raise ValueError(f"`{name}` must be one of {', '.join(choices)}")
            structs.force_setattr(self, name, choice)


class GuardSettings(Section, frozen=True, kw_only=True):
    enabled: bool = False
    # The workspace of the roles that have none in the policy.
    workspace: Path | None = None
    # Where sessions' totals are kept. Default: in the user's state folder.
    state_dir: Path | None = None
    max_snapshot_bytes: Annotated[int, Meta(ge=MIB)] = 4096 * MIB  # for each workspace
    screen_seconds: Annotated[float, Meta(gt=0, le=3600)] = 30  # for each text, with the model's loading


class ApprovalsSettings(Section, frozen=True, kw_only=True):
    # A postgresql:// URL, or a SQLite file relative to the policy's folder.
    database: str = "approvals.db"
    # How long a call waits for a decision before it is refused as pending.
    wait_seconds: Annotated[float, Meta(ge=0, le=86_400)] = 0
    timeout_seconds: Annotated[float, Meta(ge=1, le=600)] = 10
    signing_key_file: Path | None = None


class PrivacySettings(Section, frozen=True, kw_only=True):
    # Without it, secrets and personal data are masked. Older keys are kept in the same folder.
    key_file: Path | None = None
    # A postgresql:// URL, or a SQLite file relative to key_file's folder.
    database: str = "subject-keys.db"
    # How long an event waits for the key store before its personal data is masked.
    timeout_seconds: Annotated[float, Meta(ge=0.01, le=60)] = 2
    # Patterns for e-mail addresses that are no person's, such as service accounts.
    keep_addresses: tuple[str, ...] = ()
    # Also look for people's names in free text. It needs the `names` extra.
    find_names: bool = False
    # The model that finds them: its name on the Hugging Face hub, or a folder.
    names_model: str = "dslim/bert-base-NER"
    # "locked" or "erasable". None means that nobody has chosen, and content is locked.
    content: str | None = None

    def __post_init__(self) -> None:
        if self.content is not None:
            if (choice := self.content.strip().lower()) not in CONTENT_MODES:
                raise ValueError(f"`content` must be one of {', '.join(CONTENT_MODES)}")
            structs.force_setattr(self, "content", choice)

    @property
    def erasable(self) -> bool:
        return self.content == "erasable"


class ForwardSettings(Section, frozen=True, kw_only=True):
    to: str | None = None
    url: str | None = None
    name: Annotated[str, Meta(pattern=DESTINATION_NAME)] | None = None
    alerts: bool = True
    events: bool = False
    # Announce each call that waits for a reviewer, without its arguments.
    approvals: bool = False
    secret: str | None = None
    ca_file: Path | None = None
    allow_plaintext: bool = False
    timeout_seconds: Annotated[float, Meta(ge=1, le=60)] = 15
    splunk_index: str | None = None
    otlp_secret_header: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_-]{1,100}\Z")] = "Authorization"
    # Only the alerts of these rules, by name or pattern. Default: all.
    rules: tuple[str, ...] = ()
    min_severity: str | None = None

    def __post_init__(self) -> None:
        if (severity := (self.min_severity or "").strip().lower()) and severity not in ALERT_SEVERITIES:
            raise ValueError(f"`min_severity` must be one of {', '.join(ALERT_SEVERITIES)}")
        structs.force_setattr(self, "min_severity", severity or None)


class RegistrySettings(Section, frozen=True, kw_only=True):
    url: str | None = None
    username: str | None = None
    password: str | None = None
    ca_file: Path | None = None
    timeout_seconds: Annotated[float, Meta(ge=0.1, le=10)] = 3
    # How long the sealer, and the detectors and forwarder, wait for a registry that is down.
    seal_wait_seconds: Annotated[float, Meta(ge=0, le=86_400)] = 900
    detect_wait_seconds: Annotated[float, Meta(ge=0, le=86_400)] = 60


class MonitorSettings(Section, frozen=True, kw_only=True):
    # Without a port nothing is served: many processes may share a host and this file.
    port: Annotated[int, Meta(ge=0, le=65_535)] | None = None
    host: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9.:%_-]{1,253}\Z")] = "127.0.0.1"
    json_logs: bool = False
    refresh_seconds: Annotated[float, Meta(ge=0.1, le=3600)] = 15
    stuck_seconds: Annotated[float, Meta(ge=1, le=86_400)] = 300


class DaskSettings(Section, frozen=True, kw_only=True):
    # Whether --dask may name a tcp:// scheduler on another machine.
    allow_plaintext: bool = False
    # How long to wait for the scheduler, for a cluster that has no worker, and for one job.
    connect_seconds: Annotated[float, Meta(ge=1, le=600)] = 30
    worker_wait_seconds: Annotated[float, Meta(ge=1, le=86_400)] = 300
    job_seconds: Annotated[float, Meta(ge=1, le=86_400)] = 3600


class Settings(Section, frozen=True, kw_only=True):
    kafka: KafkaSettings = field(default_factory=KafkaSettings)
    recorder: RecorderSettings = field(default_factory=RecorderSettings)
    archive: ArchiveSettings = field(default_factory=ArchiveSettings)
    gateway: GatewaySettings = field(default_factory=GatewaySettings)
    console: ConsoleSettings = field(default_factory=ConsoleSettings)
    sealer: SealerSettings = field(default_factory=SealerSettings)
    anchor: AnchorSettings = field(default_factory=AnchorSettings)
    policy: PolicySettings = field(default_factory=PolicySettings)
    officer: OfficerSettings = field(default_factory=OfficerSettings)
    rules: RulesSettings = field(default_factory=RulesSettings)
    guard: GuardSettings = field(default_factory=GuardSettings)
    approvals: ApprovalsSettings = field(default_factory=ApprovalsSettings)
    privacy: PrivacySettings = field(default_factory=PrivacySettings)
    forward: ForwardSettings = field(default_factory=ForwardSettings)
    registry: RegistrySettings = field(default_factory=RegistrySettings)
    monitor: MonitorSettings = field(default_factory=MonitorSettings)
    dask: DaskSettings = field(default_factory=DaskSettings)

    def __post_init__(self) -> None:
        archive = self.archive
        if archive.content_bucket and archive.content_bucket == archive.bucket:
            raise ValueError(
                "archive.content_bucket must not be archive.bucket, where nothing can be removed"
            )
        if archive.table_bucket and archive.table_bucket in (archive.bucket, archive.content_bucket):
            raise ValueError("archive.table_bucket must be a bucket of its own, without Object Lock")
        if archive.retain_days and (archive.content_retain_days or 0) > archive.retain_days:
            raise ValueError("archive.content_retain_days must not be more than archive.retain_days")


def variable_name(section: str, key: str) -> str:
    return f"SEALTRAIL_{section}_{key}".upper()


def required(value: T | None, name: str) -> T:
    """Return a setting that this job cannot do without. `name` is "section.key"."""
    if value is None or value == "":
        section, key = name.split(".")
        raise ConfigError(
            f"The setting {name} is missing.",
            fix=f"Set `{key}` under [{section}] in sealtrail.toml (or the file that --config or "
            f"SEALTRAIL_CONFIG names), or set {variable_name(section, key)}. For a local trial, "
            "`sealtrail stack up` writes such a file.",
        )
    return value
