"""The images beside the prompts. All runs here are synthetic."""

import importlib.util

import pytest
from playwright.sync_api import expect

from tests.builders import rollout, run
from tests.cli.in_process import run_command
from tests.fakes.vision import picture
from tests.views.driver import Driver, write
from tests.views.test_steps import served  # noqa: F401
from tokenwin.errors import TokenwinWarning

RED, BLUE, CROP = picture("red", 1200, 900), picture("blue", 600, 900), picture("green", 300, 300)
PAIRS = {("vl", "same_as_student"): None, ("vl", "privileged_image"): [CROP], ("text", "same_as_student"): []}
CENTRE = """image => {
    const context = new OffscreenCanvas(1, 1).getContext("2d");
    context.drawImage(image, image.naturalWidth / 2, image.naturalHeight / 2, 1, 1, 0, 0, 1, 1);
    const colour = [...context.getImageData(0, 0, 1, 1).data].slice(0, 3);
    return ["red", "green", "blue"][colour.indexOf(Math.max(...colour))];
}"""


def pictured():
    records = []
    for number, image in enumerate([RED, RED, BLUE]):
        messages = '[{"role":"user","content":"<image>What colour is the disc?"}]'
        teachers = {pair: [-0.5, -2.0] for pair in PAIRS}
        record = rollout(number, ["It", " is"], teachers=teachers, messages=messages, images=[image])
        for score in record.scores:
            own = PAIRS.get(score.pair)
            score.prompts[0].images = [image] if own is None else own
        records.append(record)
    return run(*records)


def shown(page):
    for image in (images := page.locator(".tw-images img").all()):
        expect(image).not_to_have_js_property("naturalWidth", 0)
    return [image.evaluate(CENTRE) for image in images], page.locator("figcaption").all_text_contents()


@pytest.mark.slow
@pytest.mark.parametrize("is_served", [False, True])
def test_the_reader_shows_who_saw_what(page, tmp_path, served, is_served):  # noqa: F811
    explorer = served(pictured()) if is_served else Driver(page, write(pictured(), tmp_path / "page.html"))
    explorer.go("rollout=0")
    assert shown(page) == (["red"], ["Seen by the student and vl / same_as_student"])
    expect(page.locator(".tw-images img")).to_have_js_property("naturalWidth", 384)
    explorer.go("rollout=2&pair=1&versus=2")
    assert shown(page) == (
        ["blue", "green"],
        ["Seen by the student", "Seen by vl / privileged_image", "Given to text / same_as_student"],
    )
    expect(page.locator(".tw-no-image")).to_have_text("No image: only the text")
    expect(page.locator(".tw-intro summary").last).to_contain_text("saw no image")
    if not is_served:
        assert (tmp_path / "page.html").read_text().count('id="tw-image-') == 3


@pytest.mark.slow
def test_without_pillow_the_page_says_what_to_install(page, tmp_path, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "PIL" else find(name))
    with pytest.warns(TokenwinWarning, match="'vision' extra"):
        url = write(pictured(), tmp_path / "page.html")
    Driver(page, url).go("rollout=0")
    expect(page.locator(".tw-no-image")).to_contain_text("1200 × 900 pixels. Showing images needs")  # noqa: RUF001


def test_show_names_the_images(tmp_path, capsys):
    pictured().save(path := tmp_path / "run.parquet")
    printed = run_command(capsys, "show", str(path), "--teacher", "text").stdout
    assert f"Images: {RED.digest[:8]} (1200 x 900)" in printed
    assert "text / same_as_student saw no image." in printed
