import shutil
from datetime import timedelta

import pytest

from sealtrail.base.times import Span, to_ns
from sealtrail.events.held_calls import ATTRIBUTE
from sealtrail.holds.register import Attribution, HoldRegister
from sealtrail.reports import pages
from tests.investigating.archives import HOUR, START, call, event, flip_a_bit, outcome
from tests.investigating.browser import chromium
from tests.investigating.fleet import POLICY, alert, review

EVIL = "</title></style><script>document.title='run'</script>"
EVIL += "<img src=missing.png onerror=x>\"'{{7*7}}\u202e\x1b[2J\0"


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def show(archive, browser, tmp_path):
    """Writes a page and opens it. It must load nothing else, and break none of its own policy."""
    page, file, noticed = (
        browser.new_page(viewport={"width": 1008, "height": 800}),
        tmp_path / "page.html",
        [],
    )
    page.on("request", lambda request: noticed.append(request.url))
    page.on("console", lambda message: noticed.append(message.text))

    def opened(command, *args, exit_code=0):
        result = archive.run(command, *args, "--out" if command == "report" else "--html", file)
        assert result.exit_code == exit_code, result.stderr
        noticed.clear()
        page.goto(file.as_uri())
        assert noticed == [file.as_uri()]
        return page

    yield opened
    page.close()


def place_hold(archive, case, span, reason="dispute"):
    store = archive.open().store
    store.put = lambda key, data, **_: archive.write(key, data)
    HoldRegister(store).place(case, span, Attribution("counsel", reason, START), 1)


def figures(page):
    return dict(text.split("\n") for text in page.locator(".figures div").all_inner_texts())


def hours(page, row, count):
    """The state drawn at the middle of each hour."""
    found = (
        page.locator("#coverage g")
        .nth(row)
        .locator("rect")
        .evaluate_all("rects => rects.map(rect => [rect.getAttribute('class'), rect.getBBox().width])")
    )
    whole = sum(width for _, width in found)
    return [state for state, width in found for _ in range(round(width / whole * count))]


def test_a_report_shows_its_period_and_nothing_else(archive, show):
    archive.add(call("before", cost_usd=100.0)).add(alert("old", "an old alert"), content="alerts").seal()
    intent, paid = call("slow", "started"), call(cost_usd=1.25)
    archive.add(paid, paid, call("no", "rejected"), event("model_call", model="m", cost_usd=2.0), intent)
    archive.add(alert("id", "it called no"), alert("id", "it called no", 7), b"junk", content="alerts").seal(
        2
    )
    reviews = (
        review(archive, START + HOUR, START + 2 * HOUR),
        review(archive, START, START + HOUR, by="earlier"),
    )
    archive.add(outcome(intent, cost_usd=0.5)).seal(3).add(*reviews, content="control").seal()
    place_hold(archive, "case-17", Span(START, None))
    place_hold(archive, "case-past", Span(None, START))
    page = show("report", "--since", "2026-03-02T10:00", "--until", "2026-03-02T12:00")
    assert page.locator("#verdict h2").inner_text() == "Intact"
    assert "With no pin the tail is unproven" in page.locator("#verdict").inner_text()
    assert figures(page) == {
        "Calls": "3",
        "Rejected": "1",
        "Unfinished": "0",
        "Agents": "1",
        "Cost": "$3.75",
        "Alerts": "1",
    }
    assert page.locator("#activity .bar-cost_usd title").all_text_contents() == ["2026-03-02 10:00:00: $3.75"]
    assert (hours(page, 0, 2), hours(page, 1, 2)) == (["sealed", "empty"], ["empty", "empty"])
    assert page.locator("#alerts td.number").all_inner_texts() == ["7"]
    assert page.locator("#reviews td.name").all_inner_texts() == ["auditor (claimed)"]
    assert page.locator("#retention td.name").all_inner_texts() == ["case-17"]
    assert "36,500 days" in page.locator("#retention").inner_text()
    assert page.pdf().startswith(b"%PDF")


def test_a_report_draws_damage_and_gaps_and_counts_only_what_verified(archive, show):
    for _ in range(5):
        archive.add(call()).add(call(), partition=1).seal()
    flip_a_bit(archive.files("*.avro")[0])
    archive.files("000000000002.json")[0].unlink()
    for sequence in (0, 3, 4):
        archive.files(f"00000000000{sequence}.json")[1].unlink()
    page = show("report", exit_code=1)
    assert page.locator("#verdict h2").inner_text() == "Tampered"
    assert hours(page, 0, 5) == ["damaged", "sealed", "missing", "sealed", "sealed"]
    assert hours(page, 1, 5) == ["missing", "sealed", "sealed", "missing", "missing"]
    assert figures(page)["Calls"] == "5"
    assert (
        "calls may be missing" in show("timeline", "--session", "s", exit_code=1).locator("h2").inner_text()
    )


def test_a_call_that_waits_for_approval_is_not_counted_as_rejected(archive, show):
    held = {ATTRIBUTE: "request-1"}
    began = call("began", "started", attributes=held)
    archive.add(
        call("held", "rejected", attributes=held),
        call("held_and_large", "rejected", attributes=held | {"note": "x" * 5000}),
        call("refused", "rejected", rejection_reason=ATTRIBUTE, attributes={ATTRIBUTE: 1}),
        call("not_json", "rejected", attributes=ATTRIBUTE + "{"),
        began,
        outcome(began, "rejected", attributes=held),
    ).seal()
    page = show("report")
    assert (figures(page)["Waiting"], figures(page)["Rejected"]) == ("2", "3")
    assert page.locator("#agents td").all_inner_texts()[:4] == ["a", "5", "3", "2"]
    page = show("timeline", "--session", "s")
    assert (figures(page)["Waiting"], figures(page)["Rejected"]) == ("2", "3")
    assert page.locator("li.waiting h3 > bdi").all_inner_texts() == ["held", "held_and_large"]
    text = archive.run("timeline", "--session", "s").stdout
    assert (text.count("WAITING"), "Rejected: 3. Waiting: 2." in text) == (2, True)
    rows = archive.rows("timeline", "--session", "s")
    assert {(row["execution_status"], "waiting" in row) for row in rows} == {("rejected", False)}


def test_an_hour_that_is_sealed_in_part_is_not_drawn_as_sealed(archive, show):
    archive.add(call()).seal().add(call()).seal(part=0.5)
    page = show("report")
    assert (hours(page, 0, 2), hours(page, 1, 2)) == (["sealed", "partial"], ["empty", "partial"])
    assert hours(show("report", "--until", "2026-03-02T10:20"), 0, 2) == ["sealed", "sealed"]


def test_a_report_says_what_is_not_proven_complete_yet(archive, tmp_path):
    archive.add(call()).seal().add(call()).seal(part=0.5)
    page = tmp_path / "page.html"
    assert "from 2026-03-02T10:30:00Z on" in archive.run("report", "--out", page).stderr
    assert "Everything in this period holds" not in page.read_text()
    assert (
        "Not yet proven complete in every partition: the time from 2026-03-02 10:30:00 on" in page.read_text()
    )
    archive.run("report", "--out", page, "--until", "2026-03-02T10:45")
    assert "from 2026-03-02 10:30:00 to 2026-03-02 10:45:00" in page.read_text()
    archive.run("report", "--out", page, "--until", "2026-03-02T10:30")
    assert "Everything in this period holds" in page.read_text()


def test_a_report_of_a_lost_partition_or_of_nothing_is_incomplete(archive, show):
    archive.seal(2)
    shutil.rmtree(archive.files("000000000000.json")[1].parent)
    page = show("report", "--since", "2026-03-02T08:00", exit_code=3)
    assert hours(page, 0, 3) == ["outside", "empty", "empty"]
    assert hours(page, 1, 3) == ["missing"] * 3
    for span in (["--since", "0001-01-01", "--until", "9999-12-31"], ["--until", "2020-01-01"]):
        assert show("report", *span, exit_code=3).locator("#verdict h2").inner_text() == "Incomplete"


def test_the_register_marks_what_is_undeclared(archive, show, tmp_path):
    (policy := tmp_path / "policy.toml").write_text(POLICY)
    support = {"agent_id": "support-1", "personal_data_fields": ["arguments.email"]}
    archive.add(
        call(**support, destination_hosts=["crm.example.com"]),
        call(**support, purpose="Customer support", legal_basis="Contract"),
        call(
            agent_id="support-1",
            personal_data_fields=["arguments.iban"],
            recipients=["broker"],
            legal_basis="consent",
        ),
        call(purpose="marketing"),
        call(personal_data_fields=["result_summary"]),
        call("touches nothing"),
    ).seal()
    page = show("report", "--policy", policy)
    assert "Example Shop Ltd" in page.locator("#register").inner_text()
    assert page.locator("#register h3").all_inner_texts() == [
        "customer_support 3 calls",
        "Calls that state no purpose undeclared purpose 1 call",
        "marketing undeclared purpose 1 call",
    ]
    declared = page.locator("#register article").first
    assert declared.locator("mark bdi").all_inner_texts() == ["consent", "arguments.iban", "broker"]
    assert "arguments.email (2)" in declared.inner_text()
    assert show("report").locator("#register dd mark").count() == 4


def test_a_timeline_page_shows_calls_and_hand_offs(archive, show, monkeypatch):
    later = to_ns(START + timedelta(seconds=1))
    child = {"agent_id": "b", "session_id": "t", "parent_agent_id": "a", "parent_session_id": "s"}
    archive.add(
        call("hung", "started", timestamp=later, **child), call("plan", arguments={"goal": "旅行"})
    ).seal()
    page = show("timeline", "--session", "s")
    assert page.locator(".badge").all_inner_texts() == ["success", "unfinished"]
    assert page.locator(".hand-off").inner_text() == "a (session s) handed work to b (session t)"
    assert "旅行" in page.locator(".calls").inner_text()
    assert archive.rows("cat")[0]["record_hash"] in page.locator(".calls").inner_text()
    monkeypatch.setattr(pages, "MAX_TIMELINE_CALLS", 1)
    show("timeline", "--session", "s", exit_code=2)


@pytest.mark.parametrize("command", [["report"], ["timeline", "--session", EVIL]], ids=["report", "timeline"])
def test_hostile_text_stays_text(archive, show, command):
    texts = ["session_id", "agent_id", "parent_agent_id", "purpose", "legal_basis", "rejection_reason"]
    lists = ["recipients", "personal_data_fields", "credential_handles_used"]
    fields = dict.fromkeys(texts, EVIL) | {name: [EVIL, "W" * 5000] for name in lists}
    extremes = {"cost_usd": 1e308, "timestamp": 2**63 - 1, "result_summary": "W" * 50_000}
    archive.add(
        *(call(EVIL, "rejected", arguments={EVIL: EVIL}, **fields, **extremes) for _ in range(2))
    ).seal()
    archive.add(alert(EVIL, EVIL, 10**40, rule=EVIL), content="alerts")
    archive.add(review(archive, START, START + HOUR, EVIL, EVIL), content="control")
    archive.add(
        event("operator_action", action="reviewed", details="[" * 5000), b"junk", content="control"
    ).seal()
    place_hold(archive, EVIL, Span(), EVIL)
    page = show(*command)
    text = page.locator("body").text_content()
    assert "<script>document.title='run'</script>" in text
    assert "{{7*7}}\\u202e\\x1b[2J\\x00" in text
    assert not {"\u202e", "\x1b"} & set(text)
    assert page.locator("script, img").count() == 0
    for width in (1008, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    # Were a script ever to get past escaping, the page's policy would still stop it.
    page.evaluate(
        "document.body.append(Object.assign(document.createElement('script'), {text: 'ran = true'}))"
    )
    assert page.evaluate("window.ran") is None
