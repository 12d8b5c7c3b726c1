"""Problems with images through `score`, `probe` and `branch`, on fake servers that see pixels."""

import asyncio
import io
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import tokenwin as tw
from tests.cli.in_process import run_command
from tests.fakes.models import OTHER_MERGES, write_tokenizer
from tests.fakes.sglang_engine import pngs_of
from tests.fakes.tiny import EOS, chat, encode
from tests.fakes.vision import QWEN_IMAGE, picture
from tokenwin.errors import InputError
from tokenwin.run.records import STUDENT_PAIR, Detail, Pair

pytestmark = pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning")

RED, BLUE, CROP = picture("red"), picture("blue"), picture("green", 84, 84)
ASKED = "<image>\nWhat is it?"


def problem(image, text=ASKED, **fields):
    return tw.Problem([{"role": "user", "content": text}], images=[image], **fields)


PROBLEMS = [
    problem(RED, image_columns={"bbox_images": [CROP]}),
    problem(BLUE, image_columns={"bbox_images": [CROP]}),
]


@pytest.fixture
def student(serve, seeing_tokenizer):
    return serve(seeing_tokenizer, script=encode(seeing_tokenizer, "The answer" + EOS))


@pytest.fixture
def score(score):
    return lambda **options: score(**{"dataset": None if "rollouts" in options else PROBLEMS} | options)


def records(run):
    return [entry.read(Detail.TOP_TOKENS) for entry in run.contents.index]


def prompt_of(run, context, rollout=0, teacher="self"):
    return records(run)[rollout].score(Pair(teacher, context)).prompts[0]


def sent(requests):
    return [pngs_of(request.get("image_data") or []) for request in requests]


def test_the_null_experiment_is_all_ties_and_each_value_is_for_its_own_image(
    score, student, seeing_tokenizer
):
    run = score(n_samples_per_prompt=2, top_logprobs=3, teacher_samples=1)
    assert tw.summary(run).tie_share.tolist() == [1]
    ids = encode(
        seeing_tokenizer, f"<|im_start|>user\n{QWEN_IMAGE}\nWhat is it?<|im_end|>\n<|im_start|>assistant\n"
    )
    for record, image in zip(records(run), [RED, RED, BLUE, BLUE], strict=True):
        own = record.score(STUDENT_PAIR)
        assert own.prompts[0].ids.tolist() == ids and own.top_ids is not None
        expected = student.expected_logprobs(ids, record.ids, media=[image])
        np.testing.assert_allclose(own.logprob, expected, atol=1e-5)
    # Two samples and a teacher's answer for each.
    assert sorted(sent(student.sampling_requests)) == sorted(3 * [[RED.png()], [BLUE.png()]])


def test_the_built_in_contexts(score, student):
    run = score(contexts=["same_as_student", "privileged_image", "blank_image", "other_image"])
    assert prompt_of(run, "privileged_image").images == [CROP]
    assert [prompt_of(run, "other_image", i).images for i in (0, 1)] == [[BLUE], [RED]]
    (blank,) = (prompt := prompt_of(run, "blank_image")).images
    assert Image.open(io.BytesIO(blank.png())).getcolors() == [(56 * 56, (255, 255, 255))]
    ids = records(run)[0].ids
    seen, unseen = (student.expected_logprobs(prompt.ids, ids, media=[image]) for image in (RED, blank))
    net = run.minus("blank_image").tokens().query("rollout == 0 and context == 'same_as_student'")
    np.testing.assert_allclose(net.delta, seen - unseen, atol=1e-5)
    assert np.abs(seen - unseen).max() > 0.01


def test_your_own_contexts_choose_their_images(score, tmp_path):
    def halved(asked):
        return replace(asked, images=[Image.open(io.BytesIO(asked.images[0].png())).crop((0, 0, 28, 56))])

    (config := tmp_path / "run.toml").write_text('[templates]\nunseen = { images = "none" }')
    contexts = {
        "both": {"images": ["same", "bbox_images"]},
        "placed": {"images": ["same", "privileged"], "template": "{{ question }} Closer: <image>"},
        "unseen": None,
        "privileged_image": "bbox_images",
        "halved": halved,
        "reworded": lambda asked: [{"role": "user", "content": "Well?"}],
        "hinted": "It is round.",
    }
    run = score(contexts=contexts, config=config)
    shown = {
        name: (its.text.split("user\n")[1].split("<|im_end|>")[0].replace(QWEN_IMAGE, "@"), its.images)
        for name in contexts
        if (its := prompt_of(run, name))
    }
    assert [(p.width, p.height) for p in shown.pop("halved")[1]] == [(28, 56)]
    assert shown == {
        "both": ("@@\nWhat is it?", [RED, CROP]),
        "placed": ("@\nWhat is it? Closer: @", [RED, CROP]),
        "unseen": ("What is it?", []),
        "privileged_image": ("@\nWhat is it?", [CROP]),
        "reworded": ("@Well?", [RED]),
        "hinted": ("@\nWhat is it?\n\nIt is round.", [RED]),
    }


def test_what_cannot_be_shown_is_refused_before_any_request(score, student, serve):
    with pytest.raises(InputError, match="privileged_image=COLUMN"):
        score(dataset=[problem(RED)], contexts=["privileged_image"])
    with pytest.raises(InputError, match="<image> 2 times for 1 image"):
        score(contexts={"hint": "See <image>."})
    with pytest.raises(InputError, match=r"problem 0 .* contains <\|image_pad\|>"):
        score(dataset=[problem(RED, "<image><|image_pad|>?")])
    with pytest.raises(InputError, match="must be same, blank"):
        score(contexts={"mine": {"images": 3}})
    with pytest.raises(InputError, match=r"student .* cannot see any"):
        score(student=(text_model := serve()).url)
    assert not student.requests and not text_model.requests


def test_a_bad_image_fails_alone(score):
    dataset = [problem(b"no image"), problem(RED, image_columns={"bbox_images": [b"nor this"]}), PROBLEMS[1]]
    with pytest.warns(tw.TokenwinWarning, match="1 problem will be left out.* See problem 0"):
        run = score(dataset=dataset, contexts=["privileged_image"], n_samples_per_prompt=2)
    assert [record.rollout for record in records(run)] == [2, 3, 4, 5]
    ((reason, times),) = run.provenance["unsampled"].items()
    assert reason.startswith("bad image: problem 0") and "not a PNG" in reason and times == 2
    reasons = [record.why_missing(Pair("self", "privileged_image")) for record in records(run)]
    assert reasons[0].startswith("bad image") and reasons[2] is None
    with pytest.raises(InputError, match="No problem has usable images"):
        score(dataset=dataset[:1])


def test_resuming_notices_other_images_and_limits(score, student, tmp_path):
    def scored(colour, **options):
        picture_file.write_bytes(picture(colour).png())
        return score(dataset=[problem(picture_file)], output=tmp_path / "run.parquet", **options)

    picture_file = tmp_path / "shape.png"
    scored("red")
    scored("red")
    assert len(student.sampling_requests) == 1
    for colour, options in (("blue", {}), ("red", {"max_pixels": 900})):
        with pytest.raises(InputError, match="problems changed"):
            scored(colour, **options)


@pytest.mark.parametrize("name", ["run.parquet", "run.jsonl"])
def test_a_run_file_alone_is_rescored_even_with_hints_about_rollouts(score, tmp_path, name):
    contexts = {"privileged_image": None, "other_image": None, "again": "{{ question }} {{ response }}"}
    score(output=tmp_path / name)
    rescored, at_once = score(rollouts=tmp_path / name, contexts=contexts), score(contexts=contexts)
    assert prompt_of(rescored, "again", 1).images == [BLUE]
    for later, first in zip(records(rescored), records(at_once), strict=True):
        for pair in at_once.contents.pairs:
            assert later.score(pair).logprob.tolist() == first.score(pair).logprob.tolist()


def test_a_text_teacher_gets_the_text_alone_and_the_report_says_so(score, serve, tmp_path, capsys):
    teacher = serve()
    with pytest.warns(tw.TokenwinWarning, match="text alone. It is not scored under blank_image"):
        run = score(teachers=["self", f"text={teacher.url}"], contexts=["same_as_student", "blank_image"])
    assert Pair("text", "blank_image") not in run.contents.pairs
    prompt = prompt_of(run, "same_as_student", teacher="text")
    assert "user\nWhat is it?<" in prompt.text and not prompt.images and not any(sent(teacher.requests))
    assert not any(record.why_missing(Pair("text", "same_as_student")) for record in records(run))
    assert run.provenance["settings"]["teachers"]["text"]["same_as_student"]["blind"] is True
    run.save(tmp_path / "run.parquet")
    report = " ".join(run_command(capsys, "report", tmp_path / "run.parquet").stdout.split())
    assert "The teacher text saw no image" in report and "teacher self saw no" not in report
    assert "any text would do" not in report
    with pytest.raises(InputError, match="cannot see images, so it cannot be scored under blank_image"):
        score(teachers=[teacher.url], contexts=["blank_image"])


def test_a_text_teacher_with_another_tokenizer(score, serve, tmp_path):
    teacher = serve(folder := write_tokenizer(tmp_path / "other", merges=OTHER_MERGES))
    own = records(score(teachers=[teacher.url]))[0].scores[1]
    expected = teacher.expected_logprobs(
        encode(folder, chat("What is it?")), encode(folder, "The answer" + EOS)
    )
    assert own.span_ends is not None and np.nansum(own.logprob) == pytest.approx(expected.sum(), abs=1e-4)


@pytest.mark.slow
def test_a_log_takes_its_images_from_the_data_set_only_where_they_are_certain(score, student, tmp_path):
    dataset = [
        problem(RED, answer="red"),
        problem(BLUE, answer="blue"),
        problem(CROP, "<image>And this one?"),
    ]
    rows = [
        {"prompt": "What is it?", "response": "So.", "answer": "blue"},
        {
            "messages": [
                {"role": "user", "content": "And this one?"},
                {"role": "assistant", "content": "Green."},
            ]
        },
    ]
    for row, expected in zip(rows, ([BLUE], [CROP]), strict=True):
        (log := tmp_path / "log.jsonl").write_text(json.dumps(row))
        (record,) = records(score(rollouts=log, dataset=dataset))
        for own in record.scores:
            assert own.prompts[0].images == expected and QWEN_IMAGE in own.prompts[0].text
            right = student.expected_logprobs(own.prompts[0].ids, record.ids, media=expected)
            np.testing.assert_allclose(own.logprob, right, atol=1e-5)
    log.write_text(json.dumps({"prompt": "What is it?", "response": "Well."}))
    with pytest.raises(InputError, match=r"No rollout has usable images.* several images"):
        score(rollouts=log, dataset=dataset)


def test_each_image_is_encoded_once(score, monkeypatch):
    from tokenwin.inputs.images import pixels

    encoded, png_of = [], pixels.png_of
    monkeypatch.setattr(pixels, "png_of", lambda image: encoded.append(image.size) or png_of(image))
    dataset = [problem(Image.new("RGB", (57, 57), colour)) for colour in ("teal", "teal", "pink")]
    halved = ("halved", lambda asked: replace(asked, images=[Image.new("RGB", (29, 57), "teal")]))
    score(
        dataset=dataset,
        contexts=["same_as_student", "blank_image", "other_image", halved],
        n_samples_per_prompt=3,
    )
    assert sorted(encoded) == [(29, 57), (57, 57), (57, 57), (57, 57)]


def test_large_images_arrive_whole_and_do_not_limit_the_requests_in_flight(score, student, no_probes):
    """Only 16 are uploaded at a time, in pieces. Here no sample is answered until 20 are waiting."""
    all_there = asyncio.Event()

    async def held(request, reply):
        if request["sampling_params"]["max_new_tokens"]:
            if len(student.sampling_requests) == 20:
                all_there.set()
            await asyncio.wait_for(all_there.wait(), 60)

    student.tamper = held
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (280, 280, 3), np.uint8))
    run = score(dataset=[problem(noise)], n_samples_per_prompt=20, teachers=[], contexts=[])
    assert len(records(run)) == 20
    assert all(Image.open(io.BytesIO(png)).tobytes() == noise.tobytes() for (png,) in sent(student.requests))


def test_the_dry_run_shows_and_counts_images(score, student, capsys):
    score(contexts=["privileged_image"], dry_run=True)
    printed = capsys.readouterr().out
    assert "and 1 image (56 x 56)" in printed and "and 1 image (84 x 84)" in printed
    assert "3, sent at most 6 times" in printed and not student.sampling_requests


def test_probes_and_branches(student):
    with tw.connect(
        student=student.url, teachers=["self"], reward=lambda response, asked: asked.images[0].width
    ) as session:
        red, blue = (
            session.probe(problem(image.png()), "It is.", hints=["blank_image"]) for image in (RED, BLUE)
        )
        (one,), (other,) = records(red), records(blue)
        expected = student.expected_logprobs(
            one.score(STUDENT_PAIR).prompts[0].ids, one.ids, media=[one.images[0]]
        )
        np.testing.assert_allclose(one.logprob(STUDENT_PAIR), expected, atol=1e-5)
        assert one.logprob(STUDENT_PAIR).tolist() != other.logprob(STUDENT_PAIR).tolist()

        run = session.probe(PROBLEMS[0], hints=["privileged_image"])
        again = session.probe(PROBLEMS[0], hints=["privileged_image", "It is round."])
        assert len(student.sampling_requests) == 1 and len(again.contents.pairs) == 2
        student.requests.clear()
        branches = session.branch(run, 0, 1, samples=1).branches()
    assert sorted(sent(student.sampling_requests)) == sorted([[RED.png()], [RED.png()], [CROP.png()]])
    assert branches.reward.tolist() == [56] * 3


@pytest.mark.slow
def test_text_runs_probes_and_branches_load_no_pillow(serve, tiny_tokenizer):
    """Pillow is made unimportable, since transformers imports it wherever it can."""
    script = """
import sys; sys.modules["PIL"] = None
import tokenwin as tw
with tw.connect(student=sys.argv[1], teachers=["self"], contexts=["same_as_student"]) as session:
    run = session.branch(session.score(dataset=["Why?"]), 0, 1, samples=1)
    session.probe("Why?", "So.")
print([len(run.branches()), "tokenwin.inputs.images.pixels" in sys.modules].__repr__().lower())
"""
    done = subprocess.run([sys.executable, "-c", script, serve().url], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [3, False]
