"""The journal keeps all finished work, wherever a kill cuts it."""

import numpy as np
import pytest

from tests.builders import PAIR, rollout, score
from tests.run.examples import PROVENANCE, content, varied_rollouts
from tokenwin.errors import InputError, TokenwinError
from tokenwin.run.journal import MAGIC, Grade, Journal


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.parquet.journal"


def write(path, *parts):
    """Returns the file's size after each (rollout, part)."""
    sizes = []
    with Journal(path) as journal:
        journal.start(PROVENANCE)
        for number, part in parts:
            journal.add(number, part)
            sizes.append(path.stat().st_size)
    return sizes


def read(path):
    with Journal(path) as journal:
        return list(journal)


def test_rollouts_come_back_whole_and_in_order(path):
    write(path, *((record.rollout, record) for record in reversed(varied_rollouts())))
    assert content(read(path)) == content(varied_rollouts())


def test_the_latest_score_and_grade_win_and_scores_keep_their_places(path):
    other = ("big", "hint")
    first = rollout(0, ["a"], teachers={PAIR: None, other: None})
    later = [score(other, [-3]), score(PAIR, None), score(PAIR, [-2]), Grade(None, "timed out"), Grade(1)]
    write(path, *((0, part) for part in [first, *later]))
    expected = rollout(0, ["a"], teachers={PAIR: [-2], other: [-3]}, reward=1, provenance=PROVENANCE)
    assert content(read(path)) == content([expected])


def test_late_values_are_converted_like_any_others(path):
    late = score(PAIR, None)
    late.logprob = np.array([-9999, -1], np.float64)
    write(path, (0, rollout(0, ["a", "b"])), (0, late), (0, Grade(np.float64("nan"))))
    (record,) = read(path)
    assert (record.logprob(PAIR).tolist(), record.reward) == ([-np.inf, -1], None)


@pytest.mark.slow
def test_a_journal_cut_at_any_byte_keeps_whole_frames_and_can_go_on(path):
    def state():
        return [(r.rollout, r.why_missing(PAIR) is None, r.reward) for r in read(path)]

    unscored = rollout(0, ["a"], teachers={PAIR: None})
    sizes = write(path, (0, unscored), (1, rollout(1, ["b"])), (0, score(PAIR, [-2])), (0, Grade(1)))
    one = (1, True, None)
    after = [[], [(0, False, None)], [(0, False, None), one], [(0, True, None), one], [(0, True, 1), one]]
    whole, added = path.read_bytes(), rollout(9, ["c"])
    for cut in range(len(whole) + 1):
        path.write_bytes(whole[:cut])
        expected = after[sum(size <= cut for size in sizes)]
        assert state() == expected
        with Journal(path) as journal:
            if journal.provenance is None:
                journal.start(PROVENANCE)
            else:
                journal.resume()
            journal.add(9, added)
        assert state() == [*expected, (9, True, None)]


@pytest.mark.parametrize("tail", [bytes(64), b"\xff" * 64], ids=["zeros", "ones"])
def test_rubbish_after_a_crash_is_ignored(path, tail):
    write(path, (0, rollout(0)))
    path.write_bytes(path.read_bytes() + tail)
    assert [record.rollout for record in read(path)] == [0]


def test_a_frame_with_any_byte_changed_counts_as_never_written(path):
    start, end = write(path, (0, rollout(0)), (0, Grade(1)))
    whole = path.read_bytes()
    for at in range(start, end):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x80]) + whole[at + 1 :])
        assert [(record.rollout, record.reward) for record in read(path)] == [(0, None)]


def test_a_reader_keeps_its_rollouts_when_the_journal_is_started_again(path):
    write(path, (0, rollout(0, ["old"])))
    with Journal(path) as reader:
        write(path, (0, rollout(0, ["newer"])))
        assert reader.get(0).response == "old"


def test_another_file_is_refused_and_left_alone(path):
    path.write_text("Dear diary")
    with pytest.raises(InputError, match="not a journal"):
        Journal(path)
    assert path.read_text() == "Dear diary"


def test_disk_faults_name_the_journal(path):
    path.mkdir()
    with pytest.raises(InputError, match=r"Cannot read .*journal"):
        Journal(path)
    with pytest.raises(TokenwinError, match=r"Could not write .*journal"):
        Journal(path / "absent" / "run.journal").start(PROVENANCE)


@pytest.mark.slow
def test_one_bad_byte_costs_only_its_frame_and_is_told(path):
    parts = [(0, rollout(0)), (1, rollout(1)), (0, Grade(1)), (1, Grade(2)), (2, rollout(2))]
    sizes, whole = write(path, *parts), path.read_bytes()
    lost = {
        range(len(MAGIC), len(MAGIC) + 16 + len(PROVENANCE)): [(0, 1), (1, 2), (2, None)],
        range(sizes[0], sizes[1]): [(0, 1), (2, None)],
        range(sizes[1], sizes[2]): [(0, None), (1, 2), (2, None)],
    }
    for frame, expected in lost.items():
        for at in frame:
            path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x80]) + whole[at + 1 :])
            with Journal(path) as journal:
                assert "damaged in 1 place" in journal.damage()
                journal.resume()
                journal.add(9, rollout(9))
            assert [(record.rollout, record.reward) for record in read(path)] == [*expected, (9, None)]


def test_a_rollout_added_again_starts_afresh_and_the_newest_provenance_holds(path):
    write(path, (0, rollout(0, ["old"])), (0, Grade(1)), (0, rollout(0, ["new"])))
    with Journal(path) as journal:
        journal.resume()
        journal.amend('{"newer":1}')
    assert [(r.response, r.reward, r.provenance) for r in read(path)] == [("new", None, '{"newer":1}')]
