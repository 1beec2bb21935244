"""The dashboard in headless Chromium."""

import re

from playwright.sync_api import expect

from tests.support.dialogue import make_system_turn, make_user_turn
from tests.support.pipeline import Pipeline
from tests.support.running import TOKEN, CommandServer
from tests.support.servers import wait_until

expect.set_options(timeout=20_000)

NOTIFICATION_SPY_SCRIPT = """window.notifications = []; window.Notification = class {
    static permission = "granted"; static requestPermission = async () => "granted";
    constructor(title, { body }) { notifications.push([title, body]) } }"""


def locate_row_ids(page):
    return page.locator(".row .id")


def locate_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_review_and_correction_of_a_kafka_alert_reach_all_clients_and_survive_restarts(
    open_page, kafka, redis
):
    with Pipeline(kafka, redis, fake_model=None) as pipeline:
        worker = pipeline.launch_worker()
        server_process = pipeline.enter_context(CommandServer("serve", pipeline.build_environment()))
        first_page, second_page = (
            open_page(server_process.client.url),
            open_page(server_process.client.url + "/#/conversations/rude"),
        )
        pipeline.send_turns(
            [make_user_turn("I need a train to Cambridge.", f"calm-{index}") for index in range(3)]
        )
        expect(locate_row_ids(first_page)).to_have_count(3, timeout=60_000)
        pipeline.send_turns([make_user_turn("You useless idiot.", "rude")])
        expect(locate_row_ids(first_page).first).to_have_text("rude")

        locate_row_ids(first_page).first.click()
        expect(first_page.locator(".turn .evidence")).to_contain_text("abuse")
        first_page.get_by_label("Note").fill("I will ring them")
        first_page.get_by_role("group", name="Review of abuse").get_by_text("Acknowledge").click()
        first_page.get_by_label("Your name", exact=True).fill("Ana")
        locate_button(first_page, "Save").click()
        first_page.locator(".label > button").hover()
        first_page.get_by_title("Label it dissatisfied").click()

        def assert_review_and_correction_visible(page):
            expect(page.locator(".review")).to_have_text(re.compile("Acknowledged by Ana.*I will ring them"))
            expect(page.locator(".label > button")).to_have_text("dissatisfied")
            expect(page.locator(".turn-annotations")).to_contain_text("set by Ana; the model said abusive")

        assert_review_and_correction_visible(first_page)
        assert_review_and_correction_visible(second_page)

        for process in (server_process, worker, redis):
            process.stop()
        expect(second_page.get_by_role("alert").first).to_contain_text("Connection lost")
        redis.start()
        server_process.start()
        expect(second_page.get_by_text("Connected")).to_be_visible()
        third_page = open_page(first_page.url)
        assert_review_and_correction_visible(third_page)
        expect(locate_row_ids(third_page)).to_have_count(4)


def test_markup_in_user_input_is_rendered_as_text_in_every_view(open_page, start_server):
    markup = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
    conversation_id, tag = f"{markup}/?#", "<img src=x>"
    server = start_server(chat_url="http://127.0.0.1/{conversation_id}")
    server.send_turns(
        make_system_turn(markup, conversation_id, tags={tag: tag}, state={markup: markup}),
        make_user_turn(f"wrong, human {markup}", conversation_id, turn_id="1"),
    )
    server.review_alert(server.list_alerts()[0], "new", name=markup, note=markup)
    server.correct_turn("1", "dissatisfied", conversation_id)
    # Disable the content security policy in this page, because it would mask an injection bug.
    page = open_page(server.url, bypass_csp=True)
    locate_row_ids(page).click()
    expect(page.locator(".bubble")).to_have_text([markup, f"wrong, human {markup}"])
    expect(page.get_by_role("link", name="Open the chat")).to_have_attribute("href", re.compile("/%3Cscript"))
    for view in ("Live", "Inbox", "Trends", "Corrections"):
        assert page.locator("main script, main img").count() == 0
        page.get_by_role("link", name=view).click()
        expect(page.locator("h1")).to_have_text(view)
        expect(page.locator("main")).to_contain_text("<script>window.ran")
    assert (page.locator("main script, main img").count(), page.evaluate("window.ran")) == (0, None)


def test_trends_show_unsupported_turns_by_language(open_page, server):
    server.send_turns(make_user_turn("Курьер опять не приехал"), make_user_turn("да"))
    page = open_page(server.url)
    page.get_by_role("link", name="Trends").click()
    expect(page.locator(".statistics .card", has_text="Unsupported language").locator("b")).to_have_text("2")
    page.get_by_role("link", name="ru", exact=True).click()
    expect(page.get_by_text("Only ru")).to_be_visible()


def test_row_order_is_frozen_on_hover_and_new_critical_alerts_are_announced(open_page, server):
    server.send_turns(make_user_turn("hello", "a"), make_user_turn("thanks", "b"))
    page = open_page(server.url)
    locate_row_ids(page).first.hover()
    server.send_turns(
        make_user_turn("idiot", "c"), make_user_turn("scared scared", "b"), make_user_turn("scared", "b")
    )
    expect(page.locator(".freeze-notice")).to_contain_text("1 new critical")
    expect(page.locator(".row").nth(1)).to_contain_text("fearful")
    expect(locate_row_ids(page)).to_have_text(["a", "b"])
    server.delete("/v1/conversations/a")
    expect(page.locator(".row .quote").first).to_have_text("No longer in this list")
    page.mouse.move(5, 5)
    expect(locate_row_ids(page)).to_have_text(["c", "b"])


def test_conversation_scrolls_to_its_evidence_and_blurs_abuse_until_revealed(open_page, server):
    server.send_turns(make_user_turn("you idiot"), *(make_user_turn("hello") for _ in range(30)))
    page = open_page(f"{server.url}/#/conversations/c")
    expect(page.locator(".turn").first).to_be_in_viewport()
    expect(page.get_by_text("you idiot")).to_have_count(2)
    for element in page.get_by_text("you idiot").all():
        expect(element).to_have_css("filter", re.compile("blur"))
    locate_button(page, "Show abusive text").click()
    expect(page.locator(".bubble p").first).to_have_css("filter", "none")


def test_inbox_is_operable_by_keyboard(open_page, server):
    server.send_turns(
        make_user_turn("idiot", "a"), make_user_turn("human", "b"), make_system_turn("sorry", "c")
    )
    page = open_page(server.url, reviewer_name="Ana")
    expect(locate_row_ids(page)).to_have_count(3)
    page.keyboard.press("2")
    expect(page.locator(".row .review-actions")).to_have_count(3)
    for conversation_id, key, remaining_count in [("a", "a", 2), ("b", "f", 1)]:
        page.keyboard.press("j")
        expect(page.locator(".conversation h2")).to_have_text(conversation_id)
        expect(page.locator(".alerts")).to_be_visible()
        page.keyboard.press(key)
        expect(locate_row_ids(page)).to_have_count(remaining_count)
    for key in ("l", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".label > button")).to_have_text("fearful")
    assert [alert["status"] for alert in server.list_alerts()] == ["new", "acknowledged", "false"]


def test_search_and_filters_restrict_the_list_and_persist_in_the_url(open_page, server):
    server.send_turns(
        make_user_turn("my kettle", "a", tags={"queue": "x"}),
        make_user_turn("my red kettle", "b"),
        make_user_turn("hello", "c"),
    )
    page = open_page(server.url)
    expect(locate_row_ids(page)).to_have_count(3)
    page.keyboard.type("/my kettle")
    expect(locate_row_ids(page)).to_have_text(["a", "b"])
    page.get_by_label("Tag").select_option("queue=x")
    expect(locate_row_ids(page)).to_have_text(["a"])
    second_page = open_page(page.url)
    expect(locate_row_ids(second_page)).to_have_text(["a"])
    expect(second_page.get_by_role("searchbox")).to_have_value("my kettle")
    expect(second_page.get_by_label("Tag")).to_have_value("queue=x")


def test_new_alert_total_links_to_the_inbox_including_ended_conversations(open_page, server):
    server.send_turns(make_user_turn("idiot", "ended", end=True), make_user_turn("human", "open"))
    page = open_page(server.url)
    expect(locate_row_ids(page)).to_have_text(["open"])
    page.get_by_role("link", name="New critical alerts").click()
    expect(locate_row_ids(page)).to_have_text(["ended"])


def test_critical_alert_notifies_only_subscribed_pages_without_customer_text(open_page, server):
    subscribed_page, other_page = (
        open_page(server.url, init_script=NOTIFICATION_SPY_SCRIPT) for _ in range(2)
    )
    locate_button(subscribed_page, "Notify me of critical alerts").click()
    expect(subscribed_page.get_by_text("You will be notified")).to_be_visible()
    server.send_turns(
        make_user_turn("human", "a"),
        make_user_turn("idiot", "old", timestamp=server.clock.now - 7200),
        make_user_turn("idiot", "b"),
    )
    for page in (subscribed_page, other_page):
        expect(locate_row_ids(page)).to_have_count(3)
    wait_until(lambda: subscribed_page.evaluate("notifications"))
    assert subscribed_page.evaluate("notifications") == [["The customer is abusive", "Conversation b"]]
    assert other_page.evaluate("notifications") == []


def test_sign_in_opens_the_linked_conversation_and_erasure_removes_it(open_page, start_server):
    server = start_server(token=TOKEN)
    server.headers["Authorization"] = f"Bearer {TOKEN}"
    server.send_turns(make_user_turn("my secret"))
    page = open_page(f"{server.url}/#/conversations/c")
    for token, expected_text in [("wrong", "the token is incorrect"), (TOKEN, "my secret")]:
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator("body")).to_contain_text(expected_text)
    locate_button(page, "Erase it").click()
    page.keyboard.press("Escape")
    assert server.list_conversation_ids() == ["c"]
    locate_button(page, "Erase it").click()
    locate_button(page, "Erase").click()
    expect(page.get_by_text("No open conversations")).to_be_visible()
    locate_button(page, "Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()


def test_stale_banner_appears_during_a_store_outage_and_then_clears(open_page, start_server, redis):
    server = start_server(redis=redis.url)
    server.send_turns(make_user_turn("hello"))
    page = open_page(server.url)
    expect(locate_row_ids(page)).to_have_text(["c"])
    redis.stop()
    expect(page.get_by_role("alert")).to_contain_text("This may be out of date. The store can't be read")
    redis.start()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_hidden_notifying_tab_reloads_when_it_becomes_visible(open_page, server):
    page = open_page(server.url, init_script=NOTIFICATION_SPY_SCRIPT)
    locate_button(page, "Notify me of critical alerts").click()
    expect(page.get_by_text("You will be notified")).to_be_visible()
    set_hidden_script = """hidden => {
        Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
        document.dispatchEvent(new Event("visibilitychange")) }"""
    page.evaluate(set_hidden_script, True)
    server.send_turns(make_user_turn("idiot"))
    wait_until(lambda: page.evaluate("notifications"))
    page.evaluate("location.hash = '#/conversations/c'")  # This simulates a notification click.
    expect(page.locator(".conversation h2")).to_have_text("c")
    expect(page).to_have_title("(1) emowatch")
    page.evaluate(set_hidden_script, False)
    expect(locate_row_ids(page)).to_have_text(["c"])
    expect(page.locator(".turn")).to_have_count(1)
