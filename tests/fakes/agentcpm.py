"""Synthetic documents in AgentCPM's layout, as its sampler writes them: a whole history in each call."""

import json
from collections import Counter

from bson import DBRef, ObjectId

from tests.fakes.trajectories import TOOLS
from tokenwin.inputs.mongo.chats import Call

API_KEY = "sk-synthetic-key-of-a-server"
CALLS = "DispatchedSamplingTask"


def said(role, content):
    return {"role": role, "content": content}


def calling(a, b):
    call = json.dumps({"name": "mul", "arguments": {"a": a, "b": b}})
    return f"<think>\nMultiply.\n</think>\n\n<tool_call>\n{call}\n</tool_call>"


class Documents:
    def __init__(self):
        service = {"_id": ObjectId(), "status": "UP", "configs": {"api_key": API_KEY}}
        self.collections = {"InferenceService": [service], "Task": [], "Record": [], CALLS: []}

    def add(self, collection, **fields):
        self.collections[collection].append(document := {"_id": ObjectId(), **fields})
        return document

    def task(self, question="6*7?", answer="42"):
        prompts = {"system_prompt": "Use tools.", "query_prompt": question}
        return self.add("Task", tid=question, epoch=0, task_answer={"answer": answer}, **prompts)

    def episode(self, task, **fields):
        return Episode(self, task, **fields)

    def move_to(self, database):
        for name, documents in self.collections.items():
            if documents:
                database[name].insert_many(documents)
                documents.clear()


class Episode:
    def __init__(self, documents, task, score=1.0, status="ready", split="train", final="42", step=0):
        self.documents, self.tools, self.score, self.step = documents, TOOLS, score, step
        self.messages = [said("system", task["system_prompt"]), said("user", task["query_prompt"])]
        self.link = {"task": DBRef("Task", task["_id"]), "traj_id": 0}
        fields = {"score": score, "status": status, "split": split, "meta_infos": {"final_answer": final}}
        self.record = documents.add("Record", traj=[], **self.link, **fields)

    def reply(self, content, result=None, finish="stop", status="completed", logprobs=None, is_kept=True):
        message = said("assistant", content) | {
            "refusal": None,
            "tool_calls": None,
            "reasoning_content": None,
        }
        choice = {"finish_reason": finish, "index": 0, "logprobs": logprobs, "message": message}
        self._call({"choices": [choice], "model": "m"}, "failed" if finish == "length" else status)
        if is_kept:
            self.messages.append(said("assistant", content))
        if result is not None:
            self.messages.append(said("tool", result) | {"tool_call_id": "c1", "name": "mul"})
        return self

    def fail(self):
        self._call(f"Error code: 401 - Incorrect API key provided: {API_KEY}", "failed")
        return self

    def drop_tool_results(self):
        self.messages = [message for message in self.messages if message["role"] != "tool"]
        return self

    def summarise(self, summary):
        self.messages = [*self.messages[:2], said("assistant", summary)]
        return self

    def _call(self, response, status):
        request = {"messages": list(self.messages), "model": "m", "tools": self.tools}
        fields = {"status": status, "score": self.score, "created_at_step": self.step}
        call = self.documents.add(CALLS, request=request, response=response, **self.link, **fields)
        self.record["traj"].append(DBRef(CALLS, call["_id"]))


def eventful():
    """Two tasks. In order: two plain records, a retry, a reset, a cut reply, and one that is running."""
    documents = Documents()
    first, second = documents.task(), documents.task("6*8?", "48")
    documents.episode(first).reply(calling(6, 7), "42").reply("<answer>42</answer>")
    wrong = documents.episode(first, score=0.0, final="36", status="abandoned")
    wrong.reply(calling(6, 6), "Error", status="toolfailed").reply("<answer>36</answer>")
    retried = documents.episode(second, final="48", split="valid")
    retried.fail().reply(calling(6, 8), "48").fail().reply("<answer>48</answer>")
    reset = documents.episode(second, final="48", split="valid").reply(calling(6, 4), "24")
    reset.summarise("So far: 24.").reply(calling(24, 2), "48").reply("<answer>48</answer>")
    cut = documents.episode(second, score=0.0, final="length_limit_error", split="valid")
    cut.reply(calling(6, 8), "48").reply("<think>\nIt is", finish="length")
    documents.episode(first, score=None, status="running").reply(calling(6, 7), "42")
    return documents


class InMemory:
    """What a server would answer of these documents. The live tests hold it to a real one."""

    def __init__(self, documents):
        self.held = {name: {d["_id"]: d for d in listed} for name, listed in documents.collections.items()}
        self.queries, self.requested = Counter(), []

    def records(self):
        for record in self.held["Record"].values():
            yield record | {"task": record["task"].id, "traj": [link.id for link in record["traj"]]}

    def tasks(self, ids):
        return self._found("Task", ids)

    def calls(self, ids):
        return {id: _outline(call) for id, call in self._found(CALLS, ids).items()}

    def requests(self, ids):
        self.requested += ids
        return {id: call["request"] for id, call in self._found(CALLS, ids).items()}

    def _found(self, collection, ids):
        self.queries[collection] += 1
        return {id: self.held[collection][id] for id in ids if id in self.held[collection]}


def _outline(call):
    request, response = call["request"], call["response"]
    choice = response["choices"][0] if isinstance(response, dict) else {}
    sizes = [len(json.dumps(message)) for message in request["messages"]]
    reply = choice.get("message"), choice.get("finish_reason")
    return Call(
        call["_id"], sizes, len(json.dumps(request["tools"])), *reply, call["created_at_step"], call["score"]
    )
