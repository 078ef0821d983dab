from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import click

from sealtrail.cli.detect import run_detectors
from sealtrail.cli.monitoring import monitor_options, monitoring
from sealtrail.cli.options import config_option, current_settings, policy_option
from sealtrail.cli.output import log
from sealtrail.cli.seal import run_sealer
from sealtrail.cli.signals import stop_on_signals


@click.command("run")
@config_option
@monitor_options
@policy_option
def command(policy_file: Path | None) -> None:
    """Run a sealer and all detectors in one process, until stopped. If one fails, all stop.

    It suits one machine. To use more cores, start `seal` and `detect` on their own.
    """
    settings, stop = current_settings(), stop_on_signals()
    failures: list[Exception] = []

    def run(name: str, job: Callable[[], None]) -> None:
        try:
            job()
        except Exception as error:
            log.error("The %s failed, so all is stopping.", name)
            failures.append(error)
        finally:
            stop.set()

    with monitoring(settings, stop) as monitor, ThreadPoolExecutor() as pool:
        runs = [
            pool.submit(run, "sealer", partial(run_sealer, settings, once=False, monitor=monitor)),
            pool.submit(run, "detectors", partial(run_detectors, settings, monitor, policy_file)),
        ]
        while wait(runs, timeout=0.2).not_done:  # Python handles a signal only when this thread wakes
            pass
        if failures:
            raise failures[0]
        log.info("The sealer and the detectors have stopped.")
