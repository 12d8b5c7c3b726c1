"""Images in problem sets and logs. All pictures and rows here are synthetic."""

import base64
import io
import json
import os
import pickle
import subprocess
import sys
import threading
import warnings
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import tokenwin as tw
from tests.fakes import vision
from tests.inputs.foreign import opened, slime_file, slime_sample
from tokenwin.analysis.comparing.pairing import Pairing
from tokenwin.errors import InputError
from tokenwin.inputs.images import BadImage, ImageLimits, blank_like, pixels, prepared
from tokenwin.inputs.images.expanded import collapsed_ids
from tokenwin.inputs.problem_sets.problems import problem_sets
from tokenwin.inputs.rows.columns import Keys
from tokenwin.inputs.tables import arrow_rows
from tokenwin.text.tokenizer import TextTokenizer

RED, BLUE, WHITE = (255, 0, 0), (0, 0, 255), (255, 255, 255)
ASKED = [{"role": "user", "content": "<image>Find x."}]
QWEN = "<|im_start|>user\n<|vision_start|>{}<|vision_end|>Find x.<|im_end|>\n<|im_start|>assistant\n"


def drawn(colour=RED, size=(12, 8)):
    return Image.new("RGB", size, colour)


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def b64(colour=RED):
    return base64.b64encode(encoded(drawn(colour))).decode()


def decoded(picture):
    return Image.open(io.BytesIO(picture.png()))


def colours(pictures):
    return [decoded(picture).getpixel((0, 0)) for picture in pictures]


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


def jsonl(folder, *rows):
    (path := folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return path


def read(dataset, **limits):
    return [prepared(problem, ImageLimits(**limits)) for problem in tw.load_problems(dataset)]


def made(image, **limits):
    return prepared(tw.Problem(ASKED, images=[image]), ImageLimits(**limits)).images[0]


FIND = {"type": "text", "text": "Find x."}
URL = f"data:image/png;base64,{b64()}"
LAYOUTS = {
    "EasyR1": {"problem": "<image>Find x.", "images": ["red.png"]},
    "verl": {"prompt": ASKED, "images": [{"image": "file://red.png"}], "reward_model": {"ground_truth": "4"}},
    "slime's own column": {"prompt": "<image>Find x.", "diagram": "red.png"},
    "Monet": {"question": "Find x.", "images": [b64()]},
    "one data URL": {"question": "Find x.", "Image": URL},
    "OpenAI": {"messages": user({"type": "image_url", "image_url": {"url": URL}}, FIND)},
    "Anthropic": {"messages": user({"type": "image", "source": {"type": "base64", "data": b64()}}, FIND)},
    "transformers": {"messages": user({"type": "image", "image": "red.png"}, FIND)},
    "TRL": {"prompt": user({"type": "image", "text": None}, FIND), "images": ["red.png"]},
    "Ollama": {"messages": [{"role": "user", "content": "Find x.", "images": [b64()]}]},
    "rendered": {"prompt": QWEN.format("<|image_pad|>" * 3), "images": ["red.png"]},
    "in the metadata": {"question": "Find x.", "metadata": {"images": [b64()]}},
    "nested": {"prompt": ASKED, "multi_modal_data": {"image": [b64()]}},
}


@pytest.mark.parametrize("is_log", [False, True])
@pytest.mark.parametrize("row", LAYOUTS.values(), ids=LAYOUTS)
def test_each_layout_gives_the_same_problem(tmp_path, row, is_log):
    drawn().save(tmp_path / "red.png")
    path = jsonl(tmp_path, row | ({"response": "4"} if is_log else {}))
    (problem,) = [record.as_problem() for record in opened(path)[0]] if is_log else read(path)
    assert (problem.messages, colours(problem.images), problem.image_columns) == (ASKED, [RED], {})
    assert "red.png" not in str(problem.metadata) and "iVBOR" not in str(problem.metadata)


def test_what_datasets_writes(tmp_path, monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.chdir(tmp_path)
    drawn(BLUE).save("blue.png")
    rows = {
        "problem": ["<image>a<image>", "b"],
        "images": [[drawn(), drawn(BLUE)], [str(tmp_path / "blue.png")]],
    }
    rows |= {"hint": [drawn(WHITE), None], "level": [1, 2]}
    features = {"problem": datasets.Value("string"), "level": datasets.Value("int32")}
    features |= {"images": datasets.Sequence(datasets.Image()), "hint": datasets.Image()}
    table = datasets.Dataset.from_dict(rows, datasets.Features(features))
    table.to_parquet("set.parquet")
    table.save_to_disk("saved")
    for source in (table, "set.parquet", "saved", table.to_pandas(), list(table), pd.DataFrame(list(table))):
        first, second = read(source)
        assert [colours(first.images), colours(second.images)] == [[RED, BLUE], [BLUE]]
        assert colours(first.image_columns["hint"]) == [WHITE] and not second.image_columns
        assert (first.metadata, second.question) == ({"level": 1}, "<image>b")


def test_a_problem_takes_any_kind_of_image_and_pickles_them(tmp_path):
    drawn().save(path := tmp_path / "red.png")
    kinds = [drawn(), encoded(drawn(), "BMP"), path, str(path), b64(), {"bytes": None, "path": str(path)}]
    given = tw.Problem([{"role": "user", "content": "Why?"}], images=kinds, image_columns={"crop": [path]})
    (problem,) = read(pickle.loads(pickle.dumps(tw.load_problems([given]))))
    assert problem.question == "<image>" * 6 + "Why?"
    assert len({*problem.images, *problem.image_columns["crop"]}) == 1
    assert (colours([blank := blank_like(problem.images[0])]), decoded(blank).size) == ([WHITE], (12, 8))


@pytest.mark.filterwarnings("ignore:.*holds no image")
@pytest.mark.parametrize("name", ["python:3.11", "ghcr.io/swebench/sweb.eval.x86_64.django-1:latest"])
@pytest.mark.parametrize("question", ["Fix the bug.", "Explain docker run <image>."])
def test_a_docker_image_is_text(name, question):
    rest = {"image": name, "files": ["logo.png", "main.py"], "tag": "Qk" + "a" * 60}
    (problem,) = read([{"question": question, **rest}])
    assert (problem.question, problem.images, problem.image_columns) == (question, [], {})
    assert problem.metadata == rest


def test_text_loads_no_pillow_and_images_name_the_extra(tmp_path):
    code = f"""
import sys, tokenwin as tw
sys.modules["PIL"] = None
assert len(tw.load_problems([{{"question": "Why?", "image": "python:3"}}])) == 1
tw.load([{{"prompt": "Why?", "response": "So."}}]).save({str(tmp_path / "run.parquet")!r})
tw.load([{{"prompt": "Why?", "response": "So.", "images": [{b64()!r}]}}])
"""
    last = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.splitlines()[
        -1
    ]
    assert "InputError: Reading images needs tokenwin's 'vision' extra" in last


@pytest.mark.parametrize(
    ("size", "limits", "expected"),
    [
        ((400, 300), {"max_pixels": 30_000}, (200, 150)),
        ((100, 70), {"min_pixels": 262_144, "max_pixels": 4_194_304}, (611, 428)),
        ((100, 70), {"min_pixels": 7000, "max_pixels": 7000}, (100, 70)),
        ((4000, 1), {"max_pixels": 100}, (632, 1)),
    ],
)
def test_an_image_is_resized_once(size, limits, expected):
    picture = made(drawn(size=size), **limits)
    assert decoded(picture).size == (picture.width, picture.height) == expected
    assert made(picture, max_pixels=10) is picture


def test_a_rows_own_limits_hold_unless_the_user_gives_some():
    image = {"image": drawn(size=(40, 40)), "max_pixels": 100}
    assert (made(image).width, made(image, max_pixels=400).width) == (10, 20)


def test_rotation_transparency_and_depth():
    lying, exif = drawn(), Image.Exif()
    lying.putpixel((0, 0), BLUE)
    exif[0x0112] = 6  # to be turned clockwise
    upright = decoded(made(encoded(lying, exif=exif)))
    assert (upright.size, upright.getpixel((7, 0)), upright.getexif()) == ((8, 12), BLUE, {})
    clear = [Image.new("RGBA", (2, 2), (0, 0, 0, 0)), encoded(Image.new("P", (2, 2)), "GIF", transparency=0)]
    assert colours(map(made, clear)) == [WHITE, WHITE]
    assert colours([made(encoded(Image.fromarray(np.full((2, 2), 0x8000, np.uint16))))]) == [(128,) * 3]


@pytest.mark.parametrize(
    ("images", "reason"),
    [
        (["gone.png"], "there is no file gone.png"),
        (["notes.png"], "not a PNG, JPEG"),
        (["cut.png"], "it is damaged"),
        (["huge.png"], "9,000 x 9,000 pixels"),
        (["pipe.png"], "not an ordinary file"),
        (["../outside.png"], "leads outside"),
        (["../absent.png"], "leads outside"),
        (["link.png"], "leads outside"),
        (["up/outside.png"], "leads outside"),
        (["a\0.png"], "cannot be read"),
        (["data:image/png;base64,A"], "base64 is damaged"),
        ([{"bytes": None, "path": None}], "An image is empty"),
        ([], "column of images is empty"),
        (["red.png", "red.png"], "has 2 images, but its messages have <image> 1 time"),
    ],
)
def test_a_bad_image_fails_only_its_problem(tmp_path, images, reason):
    (folder := tmp_path / "set").mkdir()
    for path in (folder / "red.png", tmp_path / "outside.png"):
        drawn().save(path)
    (folder / "notes.png").write_text("no image")
    (folder / "cut.png").write_bytes(encoded(Image.effect_noise((50, 50), 50))[:200])
    if images == ["huge.png"]:
        Image.new("1", (9000, 9000)).save(folder / "huge.png")
    os.mkfifo(folder / "pipe.png")
    (folder / "link.png").symlink_to(tmp_path / "outside.png")
    (folder / "up").symlink_to(tmp_path)
    rows = [{"problem": "<image>Why?", "images": held} for held in (images, ["red.png"])]
    bad, good = tw.load_problems(jsonl(folder, *rows))
    with pytest.raises(BadImage, match=reason):
        prepared(bad)
    assert colours(prepared(good).images) == [RED]

    records, warned = opened(jsonl(folder, *(row | {"response": "So."} for row in rows)))
    assert reason in records[0].image_reason and "1 rollout cannot be scored" in warned
    tw.Run(records).save(tmp_path / "run.parquet")
    with pytest.raises(BadImage, match=reason):
        prepared(opened(tmp_path / "run.parquet")[0][0].as_problem())


def test_a_named_folder_may_be_read(tmp_path):
    (folder := tmp_path / "set").mkdir()
    (elsewhere := tmp_path / "figures").mkdir()
    drawn().save(elsewhere / "red.png")
    path = jsonl(folder, {"problem": "Why?", "images": ["red.png", str(elsewhere / "red.png")]})
    assert colours(read(path, folder=elsewhere)[0].images) == [RED, RED]


def test_a_url_is_fetched_only_if_asked_and_once():
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200 if "red" in self.path else 404)
            self.end_headers()
            self.wfile.write(encoded(drawn()))

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        try:
            rows = [{"question": question, "image": f"{address}/red?key=secret"} for question in "ab"]
            with pytest.raises(BadImage, match="/red is a URL, which is fetched only with fetch_images=True"):
                read(rows)
            assert not asked
            assert [colours(problem.images) for problem in read(rows, fetch=True)] == [[RED], [RED]]
            assert asked == ["/red?key=secret"]
            with pytest.raises(BadImage, match="/gone answered with status 404"):
                made(f"{address}/gone?key=secret", fetch=True)
        finally:
            server.shutdown()


def test_reading_decodes_nothing_and_a_shared_image_is_decoded_once(monkeypatch):
    calls, decode = [], pixels.upright_rgb
    monkeypatch.setattr(pixels, "upright_rgb", lambda source: calls.append(1) or decode(source))
    (found,) = problem_sets([{"question": f"{i}?", "image": b64((1, 2, 3))} for i in range(400)], Keys())
    problems = dict(found.read({300}, head=20_000))
    assert (list(problems), calls) == ([*range(256), 300], [])
    assert len({picture for p in list(map(prepared, problems.values())) for picture in p.images}) == 1
    assert calls == [1]


@pytest.mark.parametrize("as_text", [False, True])
def test_rows_that_share_an_image_are_read_a_few_at_a_time(tmp_path, as_text):
    """Parquet stores the image once, so the file's size does not show that these rows take 200 MB."""
    png = encoded(Image.fromarray(np.random.default_rng(0).integers(0, 256, (260, 260, 3), np.uint8)))
    column = {"image": base64.b64encode(png).decode()} if as_text else {"figure": png}
    row = pa.Table.from_pylist([{"question": "Why?", **column}])
    pq.write_table(pa.concat_tables([row] * 1000), path := tmp_path / "set.parquet")
    before = pa.total_allocated_bytes()
    with path.open("rb") as file:
        held = [pa.total_allocated_bytes() - before for _ in arrow_rows.rows(file, path)]
    assert len(held) == 1000 and max(held) < 30e6


def test_images_that_parquet_must_read_at_once_get_a_warning_whose_advice_works(tmp_path, monkeypatch):
    monkeypatch.setattr(arrow_rows, "_LARGE_PAGE_BYTES", 1_000_000)
    noise = np.random.default_rng(0).integers(0, 256, (100, 82, 81, 3), np.uint8)  # 20 kB each
    table = pa.Table.from_pylist([{"question": "Why?", "image": encoded(Image.fromarray(n))} for n in noise])
    pq.write_table(table, path := tmp_path / "set.parquet")
    with pytest.warns(tw.TokenwinWarning, match="2 MB of images in one block.* about 5 MB.*group_size=32"):
        tw.load_problems(path)
    pq.write_table(table, path, row_group_size=32)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(tw.load_problems(path)) == 100


def test_logs_and_comparisons_tell_problems_apart_by_their_images(tmp_path):
    def log(*shades):
        rows = [{"prompt": "Find x.", "response": "4", "image": b64(shade)} for shade in shades]
        return tw.Run(opened(jsonl(tmp_path, *rows))[0])

    one, other = log(RED, BLUE, RED), log(WHITE, BLUE)
    assert [entry.problem for entry in one.contents.index] == [0, 1, 0]
    pairing = Pairing([one, other])
    assert [pairing.problems("a", one).tolist(), pairing.problems("b", other).tolist()] == [[0, 1, 0], [2, 1]]


def test_an_image_after_the_prompt_is_not_passed_over(tmp_path):
    reply = {"role": "assistant", "content": "So."}
    chat = [*user(FIND), reply, *user({"type": "image_url", "image_url": {"url": URL}}), reply]
    (record,), _ = opened(jsonl(tmp_path, {"messages": chat}))
    assert "an image after its prompt" in record.image_reason and "iVBOR" not in record.transcript


def test_slimes_images_are_rebuilt_and_its_ids_collapsed(tmp_path):
    pytest.importorskip("torch")
    folder = vision.write_qwen_vl(tmp_path / "model", weights=False)
    texts = [QWEN.format("<|image_pad|>" * n) for n in (6, 1)] + ["4"]
    expanded, collapsed, response = (ids.tolist() for ids in TextTokenizer(folder).encode(texts))
    sample = slime_sample(prompt=texts[1], tokens=expanded + response, response_length=len(response))
    sample |= {"rollout_log_probs": None}
    images = [drawn(), Image.open(io.BytesIO(encoded(drawn(BLUE).convert("P"))))]
    samples = [sample | {"multimodal_inputs": {"images": [image], "videos": None}} for image in images]
    records, warned = opened(slime_file(tmp_path / "3.pt", *samples, sample), folder)
    assert [colours(record.images) for record in records] == [[RED], [BLUE], []]
    assert (
        "--dataset supplies" in records[2].image_reason.replace("dataset=", "--dataset")
        and "PIL" not in warned
    )
    prompt = records[0].scores[0].prompts[0]
    assert (prompt.ids.tolist(), prompt.images) == (collapsed, records[0].images)
    assert json.loads(records[0].messages) == ASKED


def test_smolvlms_tiles_are_collapsed(tmp_path):
    tokenizer = TextTokenizer(vision.write_smol_vlm(tmp_path / "model", weights=False))
    around, patches = "<fake_token_around_image>", "<image>" * 4
    rows = ["".join(f"{around}<row_{r}_col_{c}>{patches}" for c in (1, 2)) + "\n" for r in (1, 2)]
    whole = f"{around}<global-img>{patches}{around}"
    expanded, collapsed = tokenizer.encode(
        [f"User:{''.join(rows)}\n{whole}{whole}Why?", "User:<image><image>Why?"]
    )
    assert collapsed_ids(expanded, tokenizer).tolist() == collapsed.tolist()
    assert collapsed_ids(collapsed, tokenizer).tolist() == collapsed.tolist()


def test_the_least_pixels_must_not_pass_the_most():
    with pytest.raises(InputError, match="min_pixels=9 is above max_pixels=4"):
        tw.score(student="unused", min_pixels=9, max_pixels=4)
