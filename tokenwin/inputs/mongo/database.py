"""All that is said to a MongoDB server, which is only ever asked to list and to read."""

import warnings
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any

import pymongo
from bson import DBRef, Decimal128, json_util
from bson.errors import BSONError
from pymongo import errors

from tokenwin.errors import InputError, TokenwinError, gist
from tokenwin.inputs.mongo.address import Address
from tokenwin.inputs.mongo.agentcpm import CALLS, RECORDS, TASKS
from tokenwin.inputs.mongo.chats import Call, Document

# Unless the address says otherwise. The driver would look for a server for 30 s, and wait on one for ever.
_USUAL = {"serverSelectionTimeoutMS": 3000, "socketTimeoutMS": 300_000, "appname": "tokenwin"}
_BATCH = 1 << 20  # documents, so that only the server's limit of 16 MB ends a reply
_BAD_VALUE, _UNAUTHORIZED, _WRONG_LOGIN = 2, 13, 18

# No text of an error is fetched, here or from a failed call: a model's server may have quoted its key.
_OF_RECORD = ("task", "traj", "traj_id", "split", "status", "score", "meta_infos.final_answer")
_OF_TASK = ("tid", "epoch", "answer", "task_answer")


def _listed(path: str) -> Document:
    return {"$cond": [{"$isArray": path}, path, []]}


_OUTLINE = {
    "sizes": {"$map": {"input": _listed("$request.messages"), "in": {"$bsonSize": "$$this"}}},
    "tools_size": {"$bsonSize": {"tools": {"$ifNull": ["$request.tools", []]}}},
    "reply": {"$arrayElemAt": [_listed("$response.choices.message"), 0]},
    "finish": {"$arrayElemAt": [_listed("$response.choices.finish_reason"), 0]},
    "step": "$created_at_step",
    "score": "$score",
}


class Database:
    def __init__(self, client: "pymongo.MongoClient[Document]", address: Address) -> None:
        self._client, self._address, self._database = client, address, client[address.database]

    def kinds(self) -> dict[str, str]:
        """Of each collection that this user may read, by name: collection, view or timeseries."""
        listed = self._database.list_collections(nameOnly=True, authorizedCollections=True)
        return {found["name"]: found.get("type", "collection") for found in listed}

    def other_databases(self) -> list[str]:
        with suppress(errors.OperationFailure):
            return sorted({*self._client.list_database_names()} - {"admin", "config", "local"})
        return []

    def documents(self, collection: str) -> Iterator[Document]:
        return map(_plain, self._chosen(collection, None, self._address.limit))

    def records(self) -> Iterator[Document]:
        for record in self._chosen(RECORDS, _OF_RECORD, None):
            links = record.get("traj") or []
            if not isinstance(links, list) or not all(
                isinstance(x, DBRef) for x in [record.get("task"), *links]
            ):
                raise InputError(
                    f"{self._address}, record {record['_id']} is not in AgentCPM's format: its 'task' and "
                    "'traj' are not links. Leave it out with a filter."
                )
            yield record | {"task": record["task"].id, "traj": [link.id for link in links]}

    def tasks(self, ids: list[Hashable]) -> Mapping[Hashable, Document]:
        return {task["_id"]: task for task in self._by_id(TASKS, ids, _OF_TASK)}

    def calls(self, ids: list[Hashable]) -> Mapping[Hashable, Call]:
        stages: list[Document] = [{"$match": {"_id": {"$in": ids}}}, {"$project": _OUTLINE}]
        found = self._database[CALLS].aggregate(stages, batchSize=_BATCH)
        return {call.id: call for call in (Call(outline.pop("_id"), **outline) for outline in found)}

    def requests(self, ids: list[Hashable]) -> Mapping[Hashable, Document]:
        found = self._by_id(CALLS, ids, ("request.messages", "request.tools"))
        return {call["_id"]: call["request"] for call in found}

    def _by_id(self, collection: str, ids: list[Hashable], fields: tuple[str, ...]) -> Iterator[Document]:
        return self._database[collection].find({"_id": {"$in": ids}}, fields, batch_size=_BATCH)

    def _chosen(
        self, collection: str, fields: tuple[str, ...] | None, limit: int | None
    ) -> Iterator[Document]:
        """In the order of their ids, so that a rollout has the same number at every reading."""
        try:
            query = json_util.loads(self._address.filter or "{}")
        except (BSONError, ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise InputError(
                f"{self._address}: the filter has a wrong value: {gist(error)}. Write ids and dates in "
                'Extended JSON, as {"$oid": ...} and {"$date": ...}.'
            ) from None
        return self._database[collection].find(
            query, fields, sort=[("_id", 1)], limit=limit or 0, batch_size=_BATCH, allow_disk_use=True
        )


@contextmanager
def opened(address: Address) -> Iterator[Database]:
    """The driver's errors are not chained to ours, since they may quote the address."""
    try:
        with _client(address) as client:
            yield Database(client, address)
    except (errors.PyMongoError, BSONError, OverflowError) as error:
        raise _explained(error, address) from None


def _client(address: Address) -> "pymongo.MongoClient[Document]":
    usual: Document = {name: value for name, value in _USUAL.items() if not address.sets(name)}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)  # or a misspelt collection= would only be warned of
            return pymongo.MongoClient(address.uri, datetime_conversion="DATETIME_AUTO", **usual)
    except (errors.PyMongoError, ValueError, TypeError, OSError, UserWarning) as error:
        raise _unusable(error, address) from None


def _unusable(error: Exception, address: Address) -> InputError:
    return InputError(
        f"The address of {address} cannot be used: {_said(error, address)}. Besides MongoDB's own "
        "options, it may have collection, filter and limit."
    )


def _said(error: Exception, address: Address) -> str:
    text = address.hidden_in(str(error))  # before it is shortened, which could leave half a secret
    for details in (", full error:", " (configured timeouts", ", Timeout:"):
        text = text.partition(details)[0]
    return gist(Exception(text))


def _explained(error: Exception, address: Address) -> TokenwinError:
    said, code = _said(error, address), getattr(error, "code", None)
    if isinstance(error, errors.ServerSelectionTimeoutError):
        advice = "Check that it is running, and its host and port."
        if address.sets("replicaSet"):
            advice += " If it is not a member of that replica set, leave out replicaSet."
        return TokenwinError(f"No MongoDB server answers at {address.server}: {said}. {advice}")
    if isinstance(error, errors.ConnectionFailure):
        return TokenwinError(f"The connection to {address.server} was lost: {said}. Try again.")
    if isinstance(error, errors.ConfigurationError):
        return _unusable(error, address)
    if code == _WRONG_LOGIN or "authentication failed" in said.lower():
        return InputError(
            f"{address.server} refused the user name or the password. Correct them. If the user was made in "
            f"another database than {address.database}, name it in the address, as in ?authSource=admin."
        )
    if code == _UNAUTHORIZED:
        return InputError(
            f"{address.server} does not allow reading {address.name}. Check that name, and give a user who "
            "has the role 'read' there: mongodb://USER:PASSWORD@HOST/DATABASE"
        )
    if address.filter and (code == _BAD_VALUE or not isinstance(error, errors.PyMongoError)):
        return InputError(f"{address}: the filter was refused: {said}. Correct the query.")
    advice = "Check the filter, and that" if address.filter else "Check that"
    return TokenwinError(f"Could not read {address}: {said}. {advice} the server is MongoDB 4.4 or later.")


def _plain(value: Any) -> Any:
    """As a file of JSON would give it. A link is the id that it points to."""
    if isinstance(value, dict):
        return {name: _plain(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [_plain(inner) for inner in value]
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, Decimal128):
        return float(value.to_decimal())
    if isinstance(value, DBRef):
        return _plain(value.id)
    if isinstance(value, bytes):
        return value.hex()
    return value.isoformat() if isinstance(value, datetime) else str(value)
