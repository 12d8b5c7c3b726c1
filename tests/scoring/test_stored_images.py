"""Images stay with a run through each command that writes one. The pictures are synthetic."""

import json
import shutil

import numpy as np
import pytest

import tokenwin as tw
from tests.cli.in_process import run_command
from tests.fakes.tiny import EOS, encode
from tests.fakes.vision import QWEN_IMAGE, picture, write_qwen_vl
from tests.inputs.foreign import slime_file, slime_sample
from tokenwin.run.records import STUDENT_PAIR, Detail, Pair
from tokenwin.views.explorer.additions import add_to_file

pytestmark = pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning")

RED, BLUE = picture("red", 112, 112), picture("blue", 112, 112)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_qwen_vl(tmp_path_factory.mktemp("models") / "seeing", weights=False)


@pytest.fixture
def student(serve, folder):
    return serve(folder, script=encode(folder, "The answer" + EOS))


def pngs(path, pair=STUDENT_PAIR):
    scores = (record.score(pair) for record in tw.load(path).contents.records(Detail.LOGPROBS))
    return [image.png() for score in scores for image in score.prompts[0].images]


def test_shards_are_converted_branched_and_added_to_without_their_data_set(score, student, tmp_path, capsys):
    (data := tmp_path / "data").mkdir()
    for name, image in (("red", RED), ("blue", BLUE)):
        (data / f"{name}.png").write_bytes(image.png())
    rows = [{"problem": "Why?", "images": [f"{name}.png"], "answer": "4"} for name in ("red", "blue")]
    (data / "set.json").write_text(json.dumps(rows))
    for shard in ("0/2", "1/2"):
        score(dataset=data / "set.json", max_pixels=56 * 56, shard=shard, output=tmp_path / "shards")
    shutil.rmtree(data)
    images = [entry.images[0] for entry in tw.load(tmp_path / "shards").contents.index]
    assert [(image.width, image.height) for image in images] == [(56, 56)] * 2
    stored = [image.png() for image in images]
    assert len(set(stored)) == 2

    for source, target in (("shards", "run.jsonl"), ("run.jsonl", "run.parquet"), ("shards", "run.parquet")):
        assert run_command(capsys, "convert", tmp_path / source, tmp_path / target).code == 0
    shutil.rmtree(tmp_path / "shards")
    path = tmp_path / "run.parquet"
    asked = ("--student", student.url, "--rollout", 1, "--position", 1, "--samples", 1)
    assert run_command(capsys, "branch", path, *asked).code == 0
    assert len(tw.load(path).branches()) and pngs(path) == stored

    worked = score(dataset=None, rollouts=path, contexts=["other_image"])
    add_to_file(path, list(worked.contents.records(Detail.TOP_TOKENS)), worked.contents)
    assert (pngs(path), pngs(path, Pair("self", "other_image"))) == (stored, stored[::-1])


def test_a_dump_of_slime_is_scored_on_its_own_ids_and_image(score, student, folder, tmp_path):
    pytest.importorskip("torch")
    text = f"<|im_start|>user\n{QWEN_IMAGE}Why?<|im_end|>\n<|im_start|>assistant\n"
    expanded, response = text.replace("<|image_pad|>", "<|image_pad|>" * 16), encode(folder, "The answer")
    sample = slime_sample(prompt=text, tokens=encode(folder, expanded) + response, rollout_log_probs=None)
    sample |= {"response_length": len(response), "multimodal_inputs": {"images": [RED.png()]}}
    run = score(dataset=None, rollouts=slime_file(tmp_path / "3.pt", sample))
    (record,) = run.contents.records(Detail.LOGPROBS)
    expected = student.expected_logprobs(encode(folder, text), response, media=record.images)
    assert [(image.width, image.height) for image in record.images] == [(112, 112)]
    for pair in (STUDENT_PAIR, Pair("self", "same_as_student")):
        np.testing.assert_allclose(record.logprob(pair), expected, atol=1e-5)
