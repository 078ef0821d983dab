"""The analyst's, the auditor's and the officer's main jobs, in Chromium."""

import json
import re
import socket

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from sealtrail.ocsf.alert import EvidenceItem
from sealtrail.orders.book import names_work
from sealtrail.orders.format import Stop
from tests.console.auditing import ANN, HOSTILE, alert, control_bytes, ok, publish, record_mail
from tests.console.consoles import running_console
from tests.officers.office import DANA, Office
from tests.support import sealing

pytestmark = [pytest.mark.system, pytest.mark.partitions(1)]
SHOWN = HOSTILE.replace("\u202e", "\\u202e")
expect.set_options(timeout=60_000)


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("SEALTRAIL_PRIVACY_TIMEOUT_SECONDS", "60")
    monkeypatch.setattr("sealtrail.service.deployment.MAX_SIDE_WAIT_SECONDS", 60)  # for a busy machine


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def confirm(page, button, **fields):
    dialog = page.get_by_role("dialog")
    for name, value in fields.items():
        dialog.locator(f"[name={name}]").fill(value)
    press(dialog, button)


def saved(page, clicked):
    with page.expect_download() as download:
        clicked.click()
    return download.value.path().read_bytes()


def assert_no_markup(page):
    expect(page.locator("main img, dialog img")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_queue_is_worked_by_keyboard_and_in_bulk(deployment, console, browser):
    publish(deployment, *(alert(f"a{n:02}", time_ms=1_700_000_000_000 + n) for n in range(60)))
    page = console.page(browser, "analyst", name="ana")
    page.goto("/alerts")
    expect(page.get_by_text("60 alerts")).to_be_visible()
    page.keyboard.type("jja")
    expect(page.locator("tr[data-id=a58]")).to_contain_text("Acknowledged")
    page.keyboard.type("c")
    page.keyboard.press("Space")
    page.keyboard.press("Tab")
    page.keyboard.type("Seen")
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("tr[data-id=a57] a")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("alert=a57"))
    page.keyboard.press("Escape")

    publish(deployment, alert("live", "w-2"))
    expect(page.locator("tr[data-id=live]")).to_be_visible()
    page.get_by_label("Agent").select_option("w-1")
    expect(page.get_by_text("59 alerts")).to_be_visible()
    press(page, "Next")
    page.reload()
    expect(page.locator("tbody tr")).to_have_count(9)
    page.get_by_label("Select this page").check()
    press(page, "Select all 59 that match")
    press(page, "Close")
    page.get_by_label("Duplicate").check()
    confirm(page, "Close 59 alerts", text="Noise")
    expect(page.get_by_text("No alert matches")).to_be_visible()
    assert [row["id"] for row in ok(console.client().get("/api/alerts?status=new"))["items"]] == ["live"]


def test_a_hostile_agent_stays_text_and_is_stopped_alone(deployment, console, browser):
    record_mail(deployment, agent=HOSTILE, subject=HOSTILE)
    offset = next(one.offset() for one in deployment.consume() if b"subject" in one.value())
    pointer = EvidenceItem({"topic": deployment.topics.events, "partition": 0, "offset": offset})
    publish(deployment, alert("a", HOSTILE, title=HOSTILE, evidences=[pointer]), alert("b", f"{HOSTILE}2"))
    page = console.page(browser, "analyst", "officer", name="ana", viewport={"width": 390, "height": 800})
    page.goto("/alerts")
    page.get_by_role("link", name=SHOWN).click()
    expect(page.locator(".is-evidence pre").first).to_contain_text("<img src=x")
    page.get_by_label("Comment").fill(HOSTILE)
    press(page, "Comment")
    expect(page.locator(".history blockquote")).to_have_text(SHOWN)
    press(page, "Silence")
    confirm(page, "Silence", reason="Known")
    expect(page.get_by_text("It is not forwarded until")).to_be_visible()
    assert ok(console.client().get("/api/alerts/b"))["silence"] is None
    press(page, "Stop the agent")
    confirm(page, "Stop", reason=HOSTILE)
    expect(page.get_by_text("The stop order stands")).to_be_visible()
    expect(page.get_by_text("A stop order stands")).to_be_attached()
    assert_no_markup(page)
    [row] = ok(console.client().get("/api/orders"))["items"]
    order = Stop(id="0" * 16, by="ana", reason="", agent=row["agent"])
    assert [names_work(order, (name, "")) for name in (HOSTILE, f"{HOSTILE}2")] == [True, False]

    page.get_by_role("dialog").get_by_role("link", name="standing orders").click()
    expect(page.get_by_role("button", name="Lift")).to_have_count(2)
    assert_no_markup(page)
    page.get_by_role("button", name="Lift").first.click()
    confirm(page, "Lift the stop", reason="Mended")
    expect(page.get_by_text("No work is stopped")).to_be_visible()


@pytest.mark.long
def test_an_auditor_verifies_queries_exports_and_holds(deployment, console, browser):
    record_mail(deployment, agent=HOSTILE)
    sealing.seal_once(deployment)
    page = console.page(browser, "auditor", "officer")
    page.goto("/audit")
    expect(page.get_by_text("Nobody has verified")).to_be_visible()
    pin = saved(page, page.get_by_role("button", name="Save a checkpoint"))
    page.get_by_text("Check against what you kept").click()
    pin_file = {"name": "pin.txt", "mimeType": "text/plain", "buffer": pin.replace(b"\n", b"\r\n")}
    page.get_by_label("Pin").set_input_files(pin_file)
    press(page, "Verify")
    expect(page.locator(".verdict")).to_contain_text("IntactAll time, against a pin")
    page.reload()
    expect(page.locator(".coverage .cells").first).to_be_visible()
    page.get_by_role("link", name="Coverage").click()
    expect(page.locator(".coverage .cells").first).to_be_visible()

    page.get_by_role("link", name="SQL").click()
    page.get_by_label("SQL").fill(sql := "SELECT agent_id FROM calls")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".result td")).to_have_text(SHOWN)
    assert_no_markup(page)
    assert "agent_id" not in page.url.partition("#")[0]
    page.reload()
    expect(page.get_by_label("SQL")).to_have_value(sql)
    assert b"<img src=x" in saved(page, page.get_by_role("link", name="CSV"))

    page.get_by_role("link", name="Export").click()
    page.get_by_label("Reason").fill("Case 1")
    press(page, "Make the export")
    assert saved(page, page.get_by_role("link", name="Download")).startswith(b"PK")

    page.get_by_role("link", name="Holds").click()
    for name, outcome in (("Case 1", "The case is released"), ("Case 2", "sealtrail hold release")):
        press(page, "Place a hold")
        confirm(page, "Place the hold", case=name, reason="Ticket 7")
        expect(page.locator("tbody")).to_contain_text(name)
        if name == "Case 2":
            Office(deployment).name_officers(DANA, since="2020-01-01")
            page.locator("tr", has_text=name).get_by_role("button").click()
        else:
            press(page, "Release")
            expect(page.get_by_text("This ends 1 hold")).to_be_visible()
            confirm(page, "Release the case", reason="Settled")
        expect(page.get_by_text(outcome)).to_be_visible()


@pytest.mark.erasable
@pytest.mark.long
def test_a_persons_request_goes_from_search_to_receipt(deployment, console, browser):
    record_mail(deployment, subject=HOSTILE)
    sealing.seal_once(deployment)
    page = console.page(browser, "officer")
    page.goto("/audit/person")
    page.get_by_label("Identifiers").fill(f"\n {ANN}\n")
    press(page, "Search")
    expect(page.locator(".event-list")).to_contain_text("<img src=x")
    expect(page.get_by_role("button", name="Export their events")).to_be_disabled()
    press(page, "Plan the erasure")
    confirm(page, "Show the plan", reason="Ticket 8")
    page.get_by_label("I have read the plan").check(timeout=60_000)
    assert b"erasure_receipt" not in control_bytes(deployment)
    assert_no_markup(page)
    press(page, "Erase this person")
    expect(page.get_by_text("Erased.", exact=True)).to_be_visible()
    expect(page.locator(".event-list")).to_have_count(0)
    page.reload()
    receipt = json.loads(saved(page, page.get_by_role("button", name="Save the receipt")))
    assert receipt["receipt"]["content"]["records"] == 1
    assert receipt["receipt_id"].encode() in control_bytes(deployment)
    assert "example" not in page.url


def test_coverage_says_that_the_store_is_silent(deployment, browser):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        archive = replace(deployment.settings.archive, endpoint_url=url, timeout_seconds=1)
        with running_console(replace(deployment.settings, archive=archive)) as console:
            page = console.page(browser, "auditor")
            page.goto("/audit/coverage")
            expect(page.get_by_role("progressbar", name="Reading manifests")).to_be_visible()
            expect(page.get_by_text(f"The S3 store at {url} could not be reached")).to_be_visible()
            expect(page.get_by_text("Nothing is sealed yet")).to_have_count(0)
