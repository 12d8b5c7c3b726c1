"""AgentCPM's trajectories: a `Record` links to its `Task`, and a `DispatchedSamplingTask` for each call."""

from collections.abc import Hashable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

from tokenwin.errors import Failure, InputError, count
from tokenwin.inputs.foreign.importer import Importer
from tokenwin.inputs.mongo.address import Address
from tokenwin.inputs.mongo.chats import Call, Document, Trajectory
from tokenwin.inputs.rows import outcome
from tokenwin.inputs.rows.asked import Asked
from tokenwin.inputs.rows.messages import chat_in
from tokenwin.inputs.rows.row import Notes, Row
from tokenwin.run.records import NO_REWARD_GIVEN

NAME = "AgentCPM"
RECORDS, TASKS, CALLS = "Record", "Task", "DispatchedSamplingTask"
BATCH = 128  # records

# The trainer abandons, among others, groups that are all right or all wrong. Without them, rates are biased.
_GRADED = ("scored", "ready", "abandoned")
_SERVER_FAILED = "failed_error"
_NO_ANSWER = (_SERVER_FAILED, "repetition_error", "length_limit_error", "turns_limit_error")
_LEFT_OUT = "Records that failed or are not graded yet are left out. To read them, filter on 'status'."


class Collections(Protocol):
    """Each method is one query. An id that no document has is left out of the result."""

    def records(self) -> Iterator[Document]:
        """With ids in the place of their links."""

    def tasks(self, ids: list[Hashable]) -> Mapping[Hashable, Document]: ...

    def calls(self, ids: list[Hashable]) -> Mapping[Hashable, Call]: ...

    def requests(self, ids: list[Hashable]) -> Mapping[Hashable, Document]: ...


@dataclass(frozen=True)
class _Fetched:
    record: Document
    task: Document
    trajectory: Trajectory
    n_lost: int  # calls that it links to, and that are gone


def read(collections: Collections, address: Address, importer: Importer) -> None:
    unfinished, n_found = Notes(), 0

    def chosen() -> Iterator[Document]:
        nonlocal n_found
        takes_any = '"status"' in (address.filter or "")
        for record in collections.records():
            n_found += 1
            if takes_any or record.get("status") in _GRADED:
                yield record
            else:
                unfinished.add(_LEFT_OUT, _place(address, record))

    records = islice(chosen(), address.limit)
    with ThreadPoolExecutor(1) as pool:  # the server reads a batch while the one before is converted
        ahead = pool.submit(_next_batch, records, collections, address)
        while batch := ahead.result():
            ahead = pool.submit(_next_batch, records, collections, address)
            for fetched in batch:
                _add(fetched, _place(address, fetched.record), importer)
    if not n_found:
        raise nothing_found(address, RECORDS)
    if not importer.records:
        raise InputError(
            f"{address} has {count(n_found, 'record')}, but none that is graded and has a reply from the "
            'model. Wait for one, or read unfinished ones with ?filter={"status":"running"}'
        )
    unfinished.warn(str(address))


def nothing_found(address: Address, collection: str) -> InputError:
    if address.filter:
        return InputError(
            f"{address}: no document of {collection} matches the filter. Check its fields, and the types of "
            "its values."
        )
    return InputError(f"{address}: the collection {collection} is empty. Wait for rollouts, or name another.")


def _place(address: Address, record: Document) -> str:
    return f"{address}, record {record['_id']}"


def _next_batch(records: Iterator[Document], collections: Collections, address: Address) -> list[_Fetched]:
    if not (batch := list(islice(records, BATCH))):
        return []
    tasks = collections.tasks(list({record["task"] for record in batch}))
    calls = collections.calls([call for record in batch for call in record["traj"]])
    fetched = []
    for record in batch:
        held = [calls[call] for call in record["traj"] if call in calls]
        task, n_lost = tasks.get(record["task"], {}), len(record["traj"]) - len(held)
        fetched.append(_Fetched(record, task, Trajectory.of(held), n_lost))
    while wanted := [call for each in fetched for call in each.trajectory.wanted]:
        requests = collections.requests(wanted)
        if not all(call in requests for call in wanted):
            raise InputError(
                f"{address}: calls were deleted while they were read, which happens when a new training run "
                "reuses the database's name. Try again."
            )
        for each in fetched:
            each.trajectory.take(requests)
    return fetched


def _add(fetched: _Fetched, where: str, importer: Importer) -> None:
    record, task, chats = fetched.record, fetched.task, fetched.trajectory.chats
    final = (record.get("meta_infos") or {}).get("final_answer")
    for what in _cautions(fetched, final):
        importer.notes.add(what, where)
    if not chats:
        return
    # With efficient_rewarding, a record's score is moved by its rank in length. Its calls keep the grade.
    grade = chats[0].calls[0].score if final is not None else None
    reward = record.get("score") if grade is None else grade
    answer = task.get("task_answer") or task.get("answer")
    shared = {
        "answer": answer.get("answer") if isinstance(answer, Mapping) else answer,
        "source": record.get("split"),
    }
    about = {
        "record": str(record["_id"]),
        "record_score": record.get("score"),
        **{name: record.get(name) for name in ("status", "traj_id")},
        **{name: task.get(name) for name in ("tid", "epoch")},
        "ended_by": final if final in _NO_ANSWER else None,
        "parts": len(chats),
    }
    extracted = final if isinstance(final, str) and final not in _NO_ANSWER else None
    for part, chat in enumerate(chats):
        why_none = _why_no_reward(part, final)
        own = {"reward": None if why_none else reward, "tools": chat.tools, "step": chat.calls[0].step}
        row = Row(where, shared | own, importer.notes)
        row.drop("source", "tools", "answer", "reward", "step")
        if (messages := chat_in(chat.messages, where)) is None:
            raise InputError(f"{where} has messages with no role. Leave this record out with a filter.")
        importer.add_chat(
            row,
            Asked([message.as_dict() for message in messages[: chat.n_prompt_messages]]),
            messages[chat.n_prompt_messages :],
            finish=outcome.finish(chat.calls[-1].finish or "stop", row),
            extracted_answer=extracted,
            reward_reason=why_none and str(Failure(NO_REWARD_GIVEN, why_none)),
            metadata={**about, "part": part},
        )


def _why_no_reward(part: int, final: Any) -> str | None:
    """A trajectory counts once, with the other attempts at its problem: only its first part has that prompt.

    With a reason, `score` does not grade the text either, which would find no answer and call it wrong.
    """
    if final == _SERVER_FAILED:
        return "the model's server failed during this trajectory"
    return "this continues a split trajectory, whose first part has the reward" if part else None


def _cautions(fetched: _Fetched, final: Any) -> Iterator[str]:
    trajectory = fetched.trajectory
    if not (chats := trajectory.chats):
        yield "Records with no reply from the model are left out."
        return
    if trajectory.n_failed:
        yield "Calls that failed have no reply, and are skipped."
    if trajectory.n_retried:
        yield "Where the same request was answered again, only the last reply is kept."
    if fetched.n_lost:
        yield "Some calls are missing from the database, so their replies are not scored."
    if not fetched.task:
        yield "Records whose task is missing from the database have no answer."
    if final == _SERVER_FAILED:
        yield (
            "Where the model's server failed, AgentCPM's score of 0 is not a real grade, so the reward is "
            "unknown."
        )
    if len(chats) > 1:
        yield (
            "A trajectory is split where its context was reset or a reply was cut. Each part is a rollout, "
            "and only the first has the reward, so that the trajectory counts once in accuracy."
        )
