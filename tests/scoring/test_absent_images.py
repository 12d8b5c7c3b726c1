"""A prompt is never scored in silence without its image, or with another's. The pictures are synthetic."""

import base64
import gc
import json
import warnings

import pytest

import tokenwin as tw
from tests.cli.in_process import run_command
from tests.fakes.tiny import EOS, encode
from tests.fakes.vision import QWEN_IMAGE, picture
from tokenwin.backends import bodies
from tokenwin.backends.recent import Recent
from tokenwin.run.records import STUDENT_PAIR, Detail, Pair

RED, BLUE = picture("red"), picture("blue")


def problem(image, text="<image>\nWhat is it?", **fields):
    return tw.Problem([{"role": "user", "content": text}], images=[image], **fields)


def verl_row(question, answer="red"):
    """verl decodes a prompt without its special tokens, among which are an image's."""
    return {"input": f"user\n{question}\nassistant\n", "output": "So.", "score": 1, "gts": answer, "step": 1}


@pytest.fixture
def student(serve, seeing_tokenizer):
    return serve(seeing_tokenizer, script=encode(seeing_tokenizer, "The answer" + EOS))


@pytest.fixture
def scored(score):
    """Gives the rollouts, and all warnings as one text."""

    def scored(**options):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            run = score(**{"dataset": None} | options)
        return list(run.contents.records(Detail.LOGPROBS)), "\n".join(str(w.message) for w in caught)

    return scored


@pytest.fixture
def log(tmp_path):
    def written(*rows):
        (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return path

    return written


def test_a_decoded_log_of_a_seeing_student_warns_until_its_data_set_is_given(scored, log, serve):
    path = log(verl_row("\nWhat is it?"))
    assert "scored on their text alone" in scored(rollouts=path)[1]
    assert "image" not in scored(rollouts=path, student=serve().url)[1]
    assert "image" not in scored(rollouts=path, dataset=["What is it?"])[1]
    assert "image" not in scored(dataset=["What is it?"])[1]
    (record,), warned = scored(rollouts=path, dataset=[problem(RED)])
    assert record.images == [RED] and not warned


@pytest.mark.parametrize(
    "text", ["<image>\nWhat is in it?", "What is in <image> here?", "What is in it?\n<image>"]
)
def test_an_image_goes_back_to_its_place_in_a_prompt_that_the_trainer_added_to(scored, log, text):
    asked = f"{text} Think first."
    (record,), _ = scored(rollouts=log(verl_row(asked.replace("<image>", ""))), dataset=[problem(RED, text)])
    assert f"user\n{asked.replace('<image>', QWEN_IMAGE)}<|im_end|>" in record.scores[0].prompts[0].text


def test_a_rollout_whose_problem_is_not_in_a_set_with_images_is_not_scored(scored, log):
    dataset = [problem(RED, answer="red"), problem(BLUE, "<image>Find the area of it.", answer="3")]
    similar = "Find the area of it. Round up."
    rows = verl_row("What is it?"), verl_row("Find x.", "4"), verl_row(similar, "77"), verl_row(similar, "3")
    records, warned = scored(rollouts=log(*rows), dataset=dataset)
    assert [record.images for record in records] == [[RED], [], [], [BLUE]]
    reasons = [record.why_missing(STUDENT_PAIR) or "" for record in records]
    assert ["its image is unknown" in reason for reason in reasons] == [False, True, True, False]
    assert "2 rollouts cannot be scored" in warned


def test_a_data_set_does_not_excuse_an_image_after_the_prompt(scored, log):
    url = f"data:image/png;base64,{base64.b64encode(BLUE.png()).decode()}"
    start = [{"role": "user", "content": "What is it?"}, {"role": "assistant", "content": "So."}]
    screenshot = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}
    path = log({"messages": [*start, screenshot, start[1]]}, {"messages": start})
    (later, plain), _ = scored(rollouts=path, dataset=[problem(RED)])
    assert "an image after its prompt" in later.why_missing(STUDENT_PAIR)
    assert plain.images == [RED] and plain.why_missing(STUDENT_PAIR) is None


def test_a_marker_with_no_image_warns_only_if_a_model_could_see_one(scored, serve):
    dataset = [problem(RED), {"problem": "<image>Why?"}]
    assert "1 problem, such as problem 1, the prompt has <image> but" in scored(dataset=dataset)[1]
    assert "image" not in scored(dataset=dataset[1:], student=serve().url)[1]


def test_an_eval_jsonl_says_that_it_drops_images(scored, student, tmp_path, capsys):
    scored(dataset=[problem(RED)], output=(run := tmp_path / "run.parquet"))
    done = run_command(capsys, "convert", run, tmp_path / "eval.jsonl", "--to", "eval-jsonl")
    assert done.code == 0 and "cannot hold images, so those of 1 rollout" in " ".join(done.stderr.split())
    _, warned = scored(rollouts=tmp_path / "eval.jsonl", teachers=[f"new={student.url}"])
    assert "the prompt has <image> but" in warned


def test_an_image_that_a_run_file_has_lost_fails_only_its_rollouts(scored, log, tmp_path, monkeypatch):
    dataset = [problem(picture(colour, 84).png()) for colour in ("gold", "tan")]
    scored(dataset=dataset, output=(path := tmp_path / "run.jsonl"))
    first, second = map(json.loads, path.read_text().splitlines())
    gc.collect()  # as on a colleague's machine, the image is nowhere else
    monkeypatch.setattr(bodies, "_PNG_BYTES", Recent(1 << 20, lambda _: 256))
    (lost, whole), _ = scored(rollouts=log(first | {"image_data": None}, second), contexts=["conciseness"])
    pair = Pair("self", "conciseness")
    assert "is not in" in lost.why_missing(pair) and whole.why_missing(pair) is None


def test_stored_scores_that_were_made_with_other_images_are_pointed_out(scored, tmp_path):
    def crop(width):
        return {"crop": lambda asked: tw.Problem(asked.messages, images=[picture("red", width)])}

    scored(dataset=[problem(RED)], contexts=crop(84), output=(path := tmp_path / "run.parquet"))
    assert "different prompt" not in scored(rollouts=path, contexts=crop(84))[1]
    assert "different prompt" in scored(rollouts=path, contexts=crop(112))[1]


def test_another_problems_image_is_never_its_own_and_is_the_same_in_any_shard_or_draw(scored, tmp_path):
    colours = ["red", "red", "blue", "blue", "green", "pink"]
    dataset = [problem(picture(colour).png(), f"<image>Why {i}?") for i, colour in enumerate(colours)]

    def shown(**options):
        records, _ = scored(contexts=["other_image"], **options)
        others = {r.problem: r.score(Pair("self", "other_image")).prompts[0].images for r in records}
        assert all(others[record.problem] != record.images for record in records)
        return others

    whole = shown(dataset=dataset)
    assert len(whole) == 6 and whole != shown(dataset=dataset, seed=1)
    for options in ({"shard": "1/2", "output": tmp_path / "shards"}, {"max_problems": 2}):
        part = shown(dataset=dataset, **options)
        assert part and part.items() <= whole.items()
