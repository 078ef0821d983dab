import asyncio
import sys
import threading

import pytest

from sealtrail.errors import UnavailableError
from sealtrail.writer.sink import Delivery, wait_for_all


def test_each_callback_runs_once_while_another_thread_settles():
    deliveries, called = [Delivery() for _ in range(20_000)], []
    settler = threading.Thread(target=lambda: [delivery.set_result(None) for delivery in deliveries])
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        settler.start()
        for delivery in reversed(deliveries):  # so that the two threads cross
            delivery.add_done_callback(called.append)
        wait_for_all(deliveries, 60)
        settler.join()
    finally:
        sys.setswitchinterval(interval)
    assert sorted(map(id, called)) == sorted(map(id, deliveries))


def test_one_that_is_open_never_passes_for_safe():
    delivery = Delivery()
    with pytest.raises(TimeoutError):
        delivery.result(0.01)

    async def give_up():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(delivery, 0.01)

    asyncio.run(give_up())
    assert not delivery.done()
    delivery.set_exception(UnavailableError())  # the loop that awaited it is closed by now
    with pytest.raises(UnavailableError):
        delivery.result()
