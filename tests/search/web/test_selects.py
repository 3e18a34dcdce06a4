"""The page must never lose or change a choice. The selects lie in the workspace, for every browser and the terminal."""

import json
import random
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from mamba_vmr.cli.main import app
from playwright.sync_api import expect
from support.footage import ball
from support.pages import (
    CURRENT_CARD,
    downloaded_timeline,
    in_both_browsers,
    open_card,
    open_span,
    pause_at,
    player_reaches,
    reload,
    search,
    visit,
    wait_until_saved,
)
from typer.testing import CliRunner

HALF_A_FRAME_S = 0.07
"""Of the cartoons, which have 8 frames a second."""


def put(served, select_id, start_s=1, **fields):
    select = {"id": select_id, "video_id": served.ids["broadcast.mkv"], "start_s": start_s, "end_s": start_s + 1}
    return {"action": "put", "select": select, **fields}


def edit(served, *edits, name="Selects"):
    return served.api.patch("selects", params={"list": name}, json={"edits": edits})


def stored_spans(served, name="Selects"):
    selects = served.api.get("selects", params={"list": name}).json()["selects"]
    return [[select["start_s"], select["end_s"]] for select in selects]


def trim_start(page):
    """By a second, or as far as it goes."""
    before = open_span(page)
    page.locator("#start_s").press("Shift+ArrowRight")
    assert open_span(page) != before
    return open_span(page)


def test_edits_from_several_clients_all_count(served):
    with ThreadPoolExecutor(4) as clients:
        list(clients.map(lambda number: edit(served, put(served, f"s{number}")), range(12)))
    assert len(stored_spans(served)) == 12
    edit(served, *(put(served, name, start_s) for start_s, name in enumerate("abc")), name="CON: <b>/2")
    answer = edit(
        served,
        put(served, "b", 7),
        {"action": "move", "id": "c", "position": 0},
        {"action": "remove", "id": "a"},
        {"action": "move", "id": "a", "position": 0},
        put(served, "d", 9, position=1),
        name="CON: <b>/2",
    ).json()
    assert [(select["id"], select["start_s"]) for select in answer["selects"]] == [("c", 2), ("d", 9), ("b", 7)]
    assert answer["lists"] == ["CON: <b>/2", "Selects"]


def test_a_damaged_list_is_named_and_kept_and_costs_no_other(served):
    edit(served, put(served, "a"))
    (file,) = (served.library.home / "selects").glob("*.json")
    file.write_text('{"name": "Sel')
    assert str(file) in edit(served, put(served, "b")).json()["error"] and file.read_text() == '{"name": "Sel'
    assert edit(served, put(served, "b"), name="Other").json()["lists"] == ["Other"]


def test_the_terminal_lists_and_exports_the_selects(served, tmp_path):
    def run(*arguments):
        place = ["--workspace", str(served.library.workspace.location)]
        return CliRunner().invoke(app, ["selects", *map(str, arguments), *place], catch_exceptions=False).stdout

    served.library.remember(served.folder)
    edit(served, put(served, "a", 3), put(served, "b", 1), name="Day one")
    assert run().startswith("Day one: 2 selects")
    run("Day one", "--timeline", tmp_path / "day.edl", "--program", "resolve", "--export", tmp_path / "clips")
    assert re.findall(r"C +(\S+)", (tmp_path / "day.edl").read_text()) == ["00:00:03:00", "00:00:01:00"]
    assert sorted(clip.name for clip in (tmp_path / "clips").iterdir()) == [
        "01-broadcast-3.0s-4.0s.mp4",
        "02-broadcast-1.0s-2.0s.mp4",
    ]


@in_both_browsers
def test_a_trim_is_what_is_selected_and_outlasts_everything(served, page):
    visit(page, served, "q=a rocket")
    open_card(page)
    trimmed = trim_start(page)
    reload(page)
    expect(page.locator(CURRENT_CARD)).to_contain_text("trimmed")
    assert open_span(page) == trimmed
    open_card(page, 1)
    open_card(page, 0)
    assert open_span(page) == trimmed

    ticks = page.locator(".card input")
    for tick in (0, 0, 0, 1):
        ticks.nth(tick).click()
    page.locator("#selects .remove").last.click()
    page.locator("#end_s").press("ArrowLeft")
    trimmed = open_span(page)
    page.get_by_role("button", name="Undo", exact=True).click()
    wait_until_saved(page)
    assert len(stored_spans(served)) == 2 and stored_spans(served)[0] == trimmed


def test_the_address_holds_a_trim_for_another_browser_and_a_second_tab_shares_it(served, new_browser):
    browser = new_browser()
    page, second_tab = browser.new_page(), browser.new_page()
    visit(page, served, "q=a rocket")
    open_card(page)
    trimmed = trim_start(page)
    elsewhere = new_browser().new_page()
    visit(elsewhere, served, page.url.partition("?")[2])
    expect(elsewhere.locator("#start_s")).to_have_attribute("aria-valuenow", f"{trimmed[0]:g}")

    page.click("#select")
    visit(second_tab, served, page.url.partition("?")[2])
    player_reaches(second_tab, "v.readyState > 1")
    second_tab.locator("#end_s").press("ArrowLeft")
    trimmed = open_span(second_tab)
    expect(page.locator("#end_s")).to_have_attribute("aria-valuenow", f"{trimmed[1]:g}")
    reload(elsewhere)
    assert open_span(elsewhere) == trimmed
    assert downloaded_timeline(elsewhere)[0][1:] == pytest.approx(trimmed, abs=HALF_A_FRAME_S)


def test_further_pieces_of_one_hit_are_selects_of_their_own(served, page):
    def mark(key, seconds):
        pause_at(page, seconds)
        page.keyboard.press(key)

    visit(page, served, f"q=stripes&folder={served.folder / 'broadcast.mkv'}")
    open_card(page)
    for start_s, end_s in ((6, 8), (12, 13), (2, 4)):
        mark("i", start_s + 0.05)
        mark("o", end_s - 0.05)
        page.keyboard.press("s")
    page.click("#piece")
    mark("o", 4.95)
    page.keyboard.press("s")
    assert [span for _, *span in downloaded_timeline(page)] == [[6, 8], [12, 13], [2, 4], [2, 5]]
    expect(page.locator(CURRENT_CARD)).to_contain_text("+3 pieces")


def test_the_timeline_names_the_copy_that_the_card_shows(served, page):
    original = served.folder / "monday/card/clip.mp4"
    copy = Path(shutil.copy(original, served.folder / "tuesday/copy.mp4"))
    try:
        served.library.add()
        visit(page, served, "q=a rocket&exclude=monday&top=99")
        page.locator(".card", has_text="copy.mp4").first.locator("input").check()
        assert [file for file, *_ in downloaded_timeline(page)] == [copy]
    finally:
        copy.unlink()
        served.library.add()


def test_a_select_whose_folder_is_forgotten_is_marked_and_the_rest_export(served, page, tmp_path):
    (tmp_path / "ball.mp4").write_bytes(ball("green", 3))
    served.library.add(tmp_path)
    visit(page, served, "q=a green ball&top=99")
    for name in ("ball.mp4", "clip.mp4"):
        page.locator(".card", has_text=name).first.locator("input").check()
    served.api.delete("folders", params={"path": str(tmp_path)}).raise_for_status()
    expect(page.locator("#selects li").first).to_contain_text("its folder was forgotten")
    assert [file.name for file, *_ in downloaded_timeline(page)] == ["clip.mp4"]
    expect(page.locator("#toast")).to_contain_text(re.compile(r"lacks select 1 \(ball\.mp4: .*forgotten"))


def test_the_selects_that_a_browser_held_move_into_the_library_and_never_show_without_the_token(served, page):
    hit = served.api.get("search?q=The invoice is overdue").json()[0]
    old_fields = {name: value for name, value in hit.items() if name not in ("lines", "at_s", "missing")}
    held = [old_fields | {"key": f"{hit['video_id']}@{hit['start_s']:g}-{hit['end_s']:g}", "start_s": 10, "end_s": 11}]
    page.goto(served.url)
    page.evaluate("held => localStorage.setItem('selects', held)", json.dumps(held))
    page.reload()
    expect(page.locator("#sign-in")).to_be_visible()
    expect(page.locator("#selects li")).to_have_count(0)
    visit(page, served, "q=The invoice is overdue")
    expect(page.locator(".card input").first).to_be_checked()
    assert stored_spans(served) == [[10, 11]] and page.evaluate("localStorage.getItem('selects')") is None
    page.locator("#selects .open").click()
    expect(page.locator("#details")).to_contain_text("overdue")


def test_a_handle_and_a_select_are_dragged_with_the_pointer(served, page):
    edit(served, put(served, "a", 5), put(served, "b", 10))
    visit(page, served)
    page.locator("#selects .open").first.click()
    player_reaches(page, "v.readyState > 1")
    strip = page.locator("#timeline").bounding_box()  # It shows the select and 4 s on both sides: 1 to 10 s.
    page.hover("#end_s")
    page.mouse.down()
    page.mouse.move(strip["x"] + strip["width"] * 7 / 9, strip["y"] + 10, steps=3)
    page.mouse.up()
    page.locator("#selects li").last.drag_to(page.locator("#selects li").first)
    wait_until_saved(page)
    assert stored_spans(served) == [[10, 11], [5, pytest.approx(8, abs=0.05)]]


def test_lists_are_kept_apart(served, page):
    edit(served, put(served, "from a script", 5))
    visit(page, served, "q=a rocket")
    page.click("#new-list")
    page.keyboard.type("B-roll\n")
    for tick in (0, 1):
        page.locator(".card input").nth(tick).check()
    reload(page)
    expect(page.locator("#selects li")).to_have_count(2)
    page.select_option("#list", "Selects")
    page.locator("#selects .open", has_text="broadcast.mkv").click()
    assert open_span(page) == [5, 6] and len(stored_spans(served, "B-roll")) == 2
    expect(page.locator(".card input:checked")).to_have_count(0)


class Editor:
    """Acts at random, and keeps its own account of what it has chosen."""

    def __init__(self, page, seed):
        self.page, self.random = page, random.Random(seed)
        self.order = []  # The ids of the selects.
        self.spans = {}  # By id, as the player last showed them.

    def open_id(self):
        return self.page.evaluate("new URLSearchParams(location.search).get('hit')")

    def note_open(self):
        """A moment always opens as it was last left."""
        player_reaches(self.page, "v.readyState > 1")
        assert open_span(self.page) == self.spans.setdefault(self.open_id(), open_span(self.page))

    def search(self):
        search(self.page, self.random.choice(["a rocket", "a house", "The invoice is overdue"]))

    def open(self):
        buttons = self.page.locator("#selects .open" if self.order and self.random.random() < 0.4 else ".card .open")
        buttons.nth(self.random.randrange(min(3, buttons.count()))).click()
        self.note_open()

    def trim(self):
        if not self.open_id():
            self.open()
        moment_id = self.open_id()
        handle = self.page.locator(self.random.choice(["#start_s", "#end_s"]))
        handle.press(self.random.choice(["ArrowLeft", "ArrowRight"]))
        assert self.open_id() == moment_id
        self.spans[moment_id] = open_span(self.page)

    def select(self):
        self.open()
        on_its_card = self.page.locator(".card:has(.open[aria-current='true']) input")
        (on_its_card if on_its_card.count() and self.random.random() < 0.5 else self.page.locator("#select")).click()
        if self.open_id() in self.order:
            self.order.remove(self.open_id())
        else:
            self.order.append(self.open_id())

    def reorder(self):
        if len(self.order) > 1:
            place = self.random.randrange(1, len(self.order))
            self.page.locator("#selects .open").nth(place).press("Alt+ArrowLeft")
            self.order.insert(place - 1, self.order.pop(place))

    def remove_trim_and_undo(self):
        if self.order:
            self.page.locator("#selects .remove").nth(self.random.randrange(len(self.order))).click()
            undo = self.page.get_by_role("button", name="Undo", exact=True).element_handle()
            if self.open_id():
                self.trim()
            undo.evaluate("button => button.click()")  # On a slow machine the notice may be gone by now.

    def reload(self):
        reload(self.page)
        if self.open_id():
            expect(self.page.locator("#viewer")).to_be_visible()
            self.note_open()

    def check(self):
        buttons = self.page.locator("#selects .open")
        shown = buttons.evaluate_all(
            "all => all.map((b) => [b.dataset.id, b.title, b.querySelector('small').innerText])"
        )
        assert [moment_id for moment_id, *_ in shown] == self.order
        for (moment_id, path, times), (file, *span) in zip(shown, self.timeline(), strict=True):
            in_tray = [60 * int(minutes) + float(seconds) for minutes, seconds in re.findall(r"(\d+):([\d.]+)", times)]
            assert str(file) == path
            assert span == pytest.approx(self.spans[moment_id], abs=HALF_A_FRAME_S + 1 / 30)
            assert in_tray == pytest.approx(self.spans[moment_id], abs=0.051)

    def timeline(self):
        return downloaded_timeline(self.page) if self.order else []


@in_both_browsers
def test_after_any_steps_the_timeline_is_what_the_page_shows(served, page, browser_name):
    errors = []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    visit(page, served, "q=a rocket")
    editor = Editor(page, seed=browser_name)
    steps = ["search", "open", "reorder", "remove_trim_and_undo", "reload"] * 3 + ["select", "trim"] * 6
    editor.random.shuffle(steps)
    for step in ["select", "select", *steps]:
        getattr(editor, step)()
        editor.check()
    wait_until_saved(page)
    assert stored_spans(served) == [editor.spans[moment_id] for moment_id in editor.order]
    assert errors == []
