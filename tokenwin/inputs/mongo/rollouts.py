"""The rollouts at a MongoDB address."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from itertools import chain
from typing import TYPE_CHECKING

from tokenwin.errors import InputError, missing_extra
from tokenwin.files import PathLike
from tokenwin.inputs.foreign import formats
from tokenwin.inputs.foreign.importer import Importer
from tokenwin.inputs.mongo import agentcpm
from tokenwin.inputs.mongo.address import KEYS_COLLECTION, Address
from tokenwin.inputs.mongo.chats import Document
from tokenwin.inputs.rows.columns import Columns, Keys
from tokenwin.inputs.tables.cells import LazyRow
from tokenwin.run.records import Rollout

if TYPE_CHECKING:
    from tokenwin.inputs.mongo.database import Database

_AGENTCPMS = (agentcpm.RECORDS, agentcpm.CALLS, agentcpm.TASKS)


def read(address: Address, tokenizer: PathLike | None, keys: Keys) -> list[Rollout]:
    if find_spec("pymongo") is None:
        raise missing_extra("Reading from MongoDB", "mongodb")
    from tokenwin.inputs.mongo.database import opened

    importer = Importer(str(address), keys)
    importer.facts["file"] = str(address)
    with opened(address) as database:
        if collection := _collection(database, address):
            name = _read_rows(database.documents(collection), address, collection, importer)
        else:
            agentcpm.read(database, address, importer)
            name = agentcpm.NAME
    return importer.finish(name, tokenizer)


def _collection(database: "Database", address: Address) -> str | None:
    """None stands for AgentCPM's, which are read together."""
    if not (kinds := database.kinds()):
        others = ", ".join(database.other_databases())
        raise InputError(
            f"{address.server} has no database {address.database!r}, or none that this user may read. "
            + (f"It has: {others:.500}." if others else "Check its name.")
        )
    named = address.collection
    is_agentcpms = named in (None, agentcpm.RECORDS) and {agentcpm.RECORDS, agentcpm.CALLS} <= kinds.keys()
    if not is_agentcpms and named not in kinds:
        usable = sorted(name for name in kinds if name != KEYS_COLLECTION and not name.startswith("system."))
        lack = f"no collection {named!r}" if named else f"no AgentCPM run ({' and '.join(_AGENTCPMS[:2])})"
        raise InputError(
            f"{address.server}/{address.database} has {lack}. "
            f"It has: {', '.join(usable) or 'no other':.500}. Name one in the address, with ?collection=NAME."
        )
    for name in _AGENTCPMS if is_agentcpms else (named,):
        if kinds.get(name or "") == "view":
            raise InputError(
                f"{name} is a view, which may draw on a collection of API keys, so it is not read. Name the "
                "collection behind it, with a filter."
            )
    return None if is_agentcpms else named


def _read_rows(documents: Iterator[Document], address: Address, collection: str, importer: Importer) -> str:
    """Returns the name of their format."""

    def placed(document: Document) -> tuple[str, Document]:
        return f"{address}, document {document.get('_id')}", document

    def rows() -> Iterator[LazyRow]:
        return (partial(placed, document) for document in chain([first], documents))

    if not (first := next(documents, {})):
        raise agentcpm.nothing_found(address, collection)
    columns = Columns(importer.columns.keys, of_log=True)
    log = formats.of_rows(str(address), None, placed(first), columns, rows)
    formats.read([log], importer)
    return log.name
