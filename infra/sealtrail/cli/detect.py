import threading
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path

import click

from sealtrail.cli.monitoring import monitor_options, monitoring
from sealtrail.cli.options import config_option, current_settings, policy_option
from sealtrail.cli.output import progress, warn
from sealtrail.cli.policy_versions import PolicySealer, PolicyUpdates, refuse_secrets
from sealtrail.cli.signals import stop_on_signals
from sealtrail.detect.detector import Detector
from sealtrail.errors import ConfigError
from sealtrail.kafka.registry import registry_of
from sealtrail.monitoring.metrics import Metric
from sealtrail.monitoring.monitor import Monitor
from sealtrail.monitoring.watches import watch_group
from sealtrail.policy.load import PolicyFile
from sealtrail.settings.sections import KafkaSettings, Settings
from sealtrail.settings.topics import PIPELINE, RULES, Topics

_RUNNABLE = (*RULES, PIPELINE)


@click.command("detect")
@config_option
@monitor_options
@click.option("--once", is_flag=True, help="Judge all that is there now, then exit.")
@click.option(
    "--rule",
    "rules",
    type=click.Choice(_RUNNABLE, case_sensitive=False),
    multiple=True,
    help="Run only this rule. May be repeated.",
)
@policy_option
def command(once: bool, rules: tuple[str, ...], policy_file: Path | None) -> None:
    """Apply the policy's rules to the events, and publish alerts."""
    settings = current_settings()
    with monitoring(settings, stop_on_signals(), once=once) as monitor:
        run_detectors(settings, monitor, policy_file, rules, once=once)


def run_detectors(
    settings: Settings,
    monitor: Monitor,
    policy_file: Path | None,
    rules: tuple[str, ...] = (),
    *,
    once: bool = False,
) -> None:
    if (policy_file := policy_file or settings.policy.file) is None:
        raise ConfigError(
            "There is no policy.", fix="Pass --policy FILE, or set `file` under [policy] in sealtrail.toml."
        )
    source = PolicyFile(policy_file, refuse_secrets)
    policy = source.load()
    sealer = PolicySealer(settings)
    registry = registry_of(settings, settings.registry.detect_wait_seconds)
    detectors = [
        Detector(settings.kafka, rule, policy, sealer.seal, sealer.seal_terms, registry)
        for rule in dict.fromkeys(rules or _RUNNABLE)
    ]
    stop = monitor.stop
    for detector in detectors:
        _watch(monitor, settings.kafka, detector)
    warn(f"Running {', '.join(detector.rule for detector in detectors)} under policy {policy.sha256[:12]}.")
    _run_together(detectors, stop, once, PolicyUpdates(settings, source, sealer, detectors).check)
    for detector in detectors:
        warn(
            f"{detector.rule}: records read {detector.records_read:,}, new alerts {detector.alerts_raised:,}"
        )
    if any(detector.policy_changed for detector in detectors):
        warn(
            "The policy has changed. It applies to new records only: earlier ones were not judged again. "
            "`sealtrail replay` judges the sealed ones."
        )
    if once and stop.is_set():
        raise KeyboardInterrupt


def _watch(monitor: Monitor, kafka: KafkaSettings, detector: Detector) -> None:
    def counts() -> dict[Metric, int]:
        return {Metric.RECORDS_TOTAL: detector.records_read, Metric.ALERTS_TOTAL: detector.alerts_raised}

    events = Topics(kafka.topic_prefix).events
    watch_group(monitor, kafka, f"detect.{detector.rule}", [events], detector, counts)


def _run_together(
    detectors: list[Detector], stop: threading.Event, once: bool, check_policy: Callable[[], None]
) -> None:
    """If one rule fails, all stop: a process that looks alive must be watching."""
    with ThreadPoolExecutor(len(detectors)) as pool, progress("Records judged") as advance:
        runs = [pool.submit(detector.run, stop, once=once) for detector in detectors]
        shown = 0
        try:
            while True:
                done, running = wait(runs, timeout=0.2, return_when=FIRST_EXCEPTION)
                read = min(detector.records_read for detector in detectors)
                advance(read - shown)
                shown = read
                for run in done:
                    run.result()
                if not running:
                    return
                if not once:
                    check_policy()
        except BaseException:
            stop.set()
            raise
