"""slime's dumps, written by the real `torch.save`."""

import collections
import enum
import json
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from tests.inputs.foreign import CHATML, imported, opened, reply, slime_file, slime_sample, user
from tokenwin.errors import InputError
from tokenwin.text.segments import RESPONSE, STOP, TOOL
from tokenwin.text.tokenizer import TextTokenizer


class Colour(enum.Enum):
    RED = "red"


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "3.pt"


def one(path, **fields):
    (record,), said = opened(slime_file(path, slime_sample(**fields)))
    return record, said


def test_a_dump_keeps_its_ids_values_and_labels(path):
    record, _ = one(path, response="42", metadata={"reference_solution": "6*7=42"}, weight_versions=["7"])
    student = record.scores[0]
    assert (record.ids.tolist(), record.segment.tolist()) == ([40, 41, 2], [RESPONSE, RESPONSE, STOP])
    assert (student.source, student.logprob.tolist()) == ("sampler", [-0.5, -0.25, -0.125])
    assert (student.prompts[0].ids.tolist(), student.prompts[0].text) == ([11, 12], CHATML.format("6*7?"))
    assert (record.step, record.reward, record.finish, record.origin) == (3, 1, "stop", "ids")
    assert (record.answer, record.solution, record.response) == ("42", "6*7=42", "42")
    assert (json.loads(record.messages), imported(record)["format"]) == ([user("6*7?")], "slime")


def test_a_tools_tokens_have_no_values(path):
    record, _ = one(
        path,
        loss_mask=[1, 0, 1],
        status="truncated",
        rollout_log_probs=[-1, 0.0, -2],
        teacher_log_probs=torch.tensor([-3.0, -4, -5]),
    )
    assert (record.segment.tolist(), record.finish) == ([RESPONSE, TOOL, RESPONSE], "length")
    assert_array_equal([s.logprob for s in record.scores], [[-1, np.nan, -2], [-3, np.nan, -5]])


@pytest.mark.parametrize(
    ("reward", "grade", "context"),
    [
        (reply([11, 12, 40, 41, 2], [None, -9, -1, -2, -3]), None, "same_as_student"),
        ({"teacher_output": reply([99, 40, 41, 2], [None, -1, -2, -3]), "accuracy": 1.0}, 1, "unknown"),
    ],
)
def test_the_teachers_reply_is_aligned_from_the_end(path, reward, grade, context):
    record, _ = one(path, reward=reward)
    teacher = record.scores[1]
    assert (teacher.logprob.tolist(), teacher.source, teacher.context) == ([-1, -2, -3], "import", context)
    assert record.reward == grade


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"reward": reply([12, 40, 41, 2, 7], [-1] * 5), "teacher_log_probs": [-1] * 3}, "other ids"),
        ({"reward": reply([41, 2], [-1] * 2)}, "other ids"),
        ({"teacher_log_probs": [-1] * 4}, "4 values for 3 tokens"),
    ],
)
def test_values_that_do_not_fit_are_missing_and_never_shifted(path, fields, reason):
    record, said = one(path, **fields)
    assert record.scores[1].logprob is None
    assert reason in record.scores[1].reason
    assert "teacher's values are left out" in said


def test_dapos_reward_is_its_score(path):
    record, _ = one(path, reward={"score": -1.0, "acc": False, "pred": "41"})
    assert (record.reward, json.loads(record.metadata)["reward"]["pred"]) == (-1, "41")


def test_an_aborted_sample_has_no_tokens(path):
    fields = {"response_length": 0, "rollout_log_probs": None, "reward": reply([11], [None])}
    record, said = one(path, status="aborted", **fields)
    assert (record.n_tokens, record.finish, len(record.scores[0].prompts[0].ids)) == (0, None, 5)
    assert "'aborted' is neither a stop nor the length limit" in said


def test_groups_are_problems(path):
    records, _ = opened(slime_file(path, *(slime_sample(group_index=group) for group in (8, 5, 8))))
    assert [(r.rollout, r.problem, r.sample) for r in records] == [(0, 0, 0), (1, 1, 0), (2, 0, 1)]


@pytest.mark.parametrize("protocol", [2, 5])
def test_tensors_and_numpy_values_are_rebuilt(path, protocol):
    grid = torch.arange(6).reshape(2, 3)
    metadata = {
        "view": grid.T[1:],
        "half": torch.tensor([-1.5, 3], dtype=torch.bfloat16),
        "single": torch.tensor(2.5, dtype=torch.bfloat16),
        "parameter": torch.nn.Parameter(torch.ones(1)),
        "fortran": np.asfortranarray(grid.numpy()),
        "empty": [np.zeros(0), torch.zeros(0), np.str_("")],
        "scalars": (np.bool_(True), np.str_("é"), np.int64(7)),
        "ordered": collections.OrderedDict(a={1}),
        "colour": Colour.RED,
    }
    sample = slime_sample(metadata=metadata, reward=np.float32(0.5), tokens=torch.tensor([1, 2, 3]))
    (record,), said = opened(slime_file(path, sample, pickle_protocol=protocol))
    assert (record.reward, record.ids.tolist()) == (0.5, [1, 2, 3])
    assert json.loads(record.metadata) == {
        "view": [[1, 4], [2, 5]],
        "half": [-1.5, 3],
        "single": 2.5,
        "parameter": [1],
        "fortran": [[0, 1, 2], [3, 4, 5]],
        "empty": [[], [], ""],
        "scalars": [True, "é", 7],
        "ordered": {"a": [1]},
        "colour": f"<{__name__}.Colour: red>",
        "index": 0,
        "group_index": 0,
    }
    assert f"the Python objects {__name__}.Colour. Nothing" in said


def test_nothing_in_a_dump_is_run(path, tmp_path):
    _, said = one(path, metadata={"x": MakesAFolder(tmp_path / "made")})
    assert "mkdir" in said
    assert not (tmp_path / "made").exists()


def test_loading_imports_no_torch(path):
    slime_file(path, slime_sample(teacher_log_probs=torch.zeros(3)))
    code = "import sys, tokenwin; tokenwin.load(sys.argv[1]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, path], check=True, capture_output=True)


def test_a_tokenizer_gives_the_ids_their_text(path, tiny_tokenizer):
    text = "It is 42.<|im_end|>"
    ids = TextTokenizer(tiny_tokenizer).encode([text])[0].tolist()
    sample = slime_sample(tokens=[5, *ids], response_length=len(ids), response=text, rollout_log_probs=None)
    assert "tokenizer=" in opened(slime_file(path, sample))[1]
    (record,), said = opened(path, tiny_tokenizer)
    assert (record.ids.tolist(), record.byte_len.sum(), record.origin) == (ids, len(text), "ids")
    assert "tokenizer=" not in said


def nested(times, width):
    value = ["x"] * 1000
    for _ in range(times):
        value = [value] * width
    return value


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"response_length": 9}, "sample 0 .* response_length is 9, of 5 tokens"),
        ({"loss_mask": [1]}, "loss_mask has 1 value for 3 tokens"),
        ({"multimodal_inputs": {"videos": ["a.mp4"]}}, "sample 0 holds videos"),
        ({"metadata": {"x": nested(150, 1)}}, "nested over 100 deep"),
        ({"metadata": {"x": nested(40, 2)}}, "unfold to over 100 times"),
        ({"metadata": {"x": torch.zeros(1).expand(10**6, 10**6)}}, "unfold to over 100 times"),
    ],
)
def test_a_bad_sample_is_named(path, fields, message):
    with pytest.raises(InputError, match=message):
        one(path, **fields)


def zipped(path, data, name="a/data.pkl"):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=6) as archive:
        archive.writestr(name, data)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: torch.save({"weight": torch.ones(1)}, path), "no list 'samples'"),
        (lambda path: path.write_bytes(pickle.dumps({})), "plain pickle"),
        (lambda path: path.write_bytes(slime_file(path, slime_sample()).read_bytes()[:200]), "copy it again"),
        (lambda path: zipped(path, b"", "sheet.xml"), "torch.save did not write"),
        (lambda path: zipped(path, b"\x80\x02]r\xff\xff\xff\x0f."), "LONG_BINPUT"),
        (lambda path: zipped(path, bytes(70 << 20)), "expands to over"),
        (slime_file, "holds no rollouts"),
    ],
)
def test_any_other_file_is_refused(path, make, message):
    make(path)
    with pytest.raises(InputError, match=message):
        opened(path)
