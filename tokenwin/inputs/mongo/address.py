"""A MongoDB address, which also names a collection and a filter. Its secrets go only to the driver."""

import json
import os
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from tokenwin.errors import InputError
from tokenwin.files import is_database_address

KEYS_COLLECTION = "InferenceService"  # where AgentCPM keeps its servers' API keys

_FORM = "Write it as mongodb://USER:PASSWORD@HOST:PORT/DATABASE?collection=NAME&filter=JSON"
_PARTS = re.compile(r"(mongodb(?:\+srv)?)://(?:([^/?@]*)@)?([^/?@]*)(?:/([^?@]*))?(?:\?([^@]*))?", re.I)
_HOST = re.compile(r"(?:[\w.%-]+|\[[\w:.%]+\])(?::\d{1,5})?")
_FILTER = re.compile(r"[?&]filter=", re.I)
_JAVASCRIPT = ("$where", "$function", "$accumulator", "$code")
_SERVERS_OWN = ("admin", "config", "local")  # with its users' credentials, and a log of every write
_SECRET_OPTION = re.compile("pass|secret|token|properties", re.I)


@dataclass(frozen=True, repr=False)
class Address:
    """Printing one is safe: it shows no user, no password and none of the driver's options."""

    server: str  # with its scheme
    database: str
    collection: str | None = None
    filter: str | None = None  # in MongoDB's Extended JSON
    limit: int | None = None
    uri: str = field(default="", compare=False)  # for the driver alone
    secrets: tuple[str, ...] = field(default=(), compare=False)

    @property
    def name(self) -> str:
        """As short as a file's."""
        return f"{self.database}.{self.collection}" if self.collection else self.database

    def __str__(self) -> str:
        own = {"collection": self.collection, "filter": self.filter, "limit": self.limit}
        query = "&".join(f"{name}={value}" for name, value in own.items() if value)
        return f"{self.server}/{self.database}{'?' if query else ''}{query}"

    __repr__ = __str__

    def sets(self, option: str) -> bool:
        return re.search(f"[?&;]{option}=", self.uri, re.I) is not None

    def hidden_in(self, text: str) -> str:
        """Another library's words, without the secrets."""
        for secret in sorted(self.secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return text


def address_in(given: object) -> Address | None:
    """None if it is not meant as one. No message repeats what is wrong, since that may be a password."""
    if isinstance(given, Address):
        return given
    if not isinstance(given, str | os.PathLike) or not is_database_address(given):
        return None
    if not isinstance(given, str):
        raise InputError("A Path drops slashes from a MongoDB address. Give the address as a string.")
    text, query_filter = _without_filter(given.strip())
    parts = _PARTS.fullmatch(text)
    if not parts or not all(map(_HOST.fullmatch, parts[3].split(","))):
        raise InputError(
            f"The MongoDB address cannot be read. {_FORM}, where only HOST and DATABASE are required. "
            "In a password, write @ : / ? % as %40 %3A %2F %3F %25."
        )
    scheme, login, hosts, path, query = (part or "" for part in parts.groups())
    options = [option.partition("=") for option in re.split("[&;]", query) if option]
    own = {name.lower(): unquote(value) for name, _, value in options if _is_own(name)}
    database, _, dotted = unquote(path).removesuffix("/").partition(".")
    collection = own.get("collection", dotted or None)
    _check_names(database, collection)
    if not re.fullmatch(r"[1-9]\d{0,8}", own.get("limit", "1")):
        raise InputError("The limit in the MongoDB address must be a whole number, 1 or more.")
    drivers = "&".join("".join(option) for option in options if not _is_own(option[0]))
    uri = f"{scheme.lower()}://{login}{'@' if login else ''}{hosts}/{path.partition('.')[0].rstrip('/')}"
    secrets = [login.partition(":")[2], *(value for name, _, value in options if _SECRET_OPTION.search(name))]
    secrets += [piece for secret in secrets[1:] for piece in re.split("[,:]", unquote(secret))]
    return Address(
        f"{scheme.lower()}://{hosts}",
        database,
        collection,
        query_filter,
        int(own["limit"]) if "limit" in own else None,
        f"{uri}?{drivers}" if drivers else uri,
        tuple({spelling for secret in secrets if secret for spelling in (secret, unquote(secret))}),
    )


def _is_own(option: str) -> bool:
    return option.lower() in ("collection", "limit")


def _check_names(database: str, collection: str | None) -> None:
    if not database:
        raise InputError(f"The MongoDB address names no database. {_FORM}")
    if collection == "" or re.search(r'[/\\ "$&=:\0]', database) or re.search(r"[$?&=\0]", collection or ""):
        raise InputError(f"The MongoDB address has a name that no database or collection can have. {_FORM}")
    name = (collection or "").lower()
    if name == KEYS_COLLECTION.lower():
        raise InputError(f"{KEYS_COLLECTION} holds API keys, so it is never read. Name another collection.")
    if database.lower() in _SERVERS_OWN or name.startswith("system."):
        raise InputError(
            "MongoDB's own databases and collections may hold keys, so they are never read. Name the "
            "database of rollouts. To log in through admin, add ?authSource=admin to the address."
        )


def _without_filter(text: str) -> tuple[str, str | None]:
    """The filter is taken out first, so that its JSON may hold & and @ as they are."""
    if not (found := _FILTER.search(text)):
        return text, None
    before, rest = text[: found.end() - len("filter=")], text[found.end() :].lstrip()
    try:
        if rest.startswith("{") and not re.match(r"\{[\s+]*%", rest):
            parsed, end = json.JSONDecoder(object_pairs_hook=_checked).raw_decode(rest)
        else:  # percent-encoded, as by urlencode
            end = len(encoded := rest.partition("&")[0])
            parsed = json.loads(unquote(encoded.replace("+", " ")), object_pairs_hook=_checked)
    except (json.JSONDecodeError, RecursionError):
        parsed, end = None, 0
    if not isinstance(parsed, dict) or rest[end : end + 1] not in ("", "&"):
        raise InputError(
            'The filter in the MongoDB address must be a JSON object, such as filter={"split":"valid"}. '
            "In a shell, put the whole address in single quotes."
        )
    if _FILTER.search(rest[end:]):
        raise InputError('The MongoDB address has two filters. Join them: filter={"$and":[A,B]}')
    compact = json.dumps(parsed, ensure_ascii=False, separators=(",", ":"))
    return before + rest[end + 1 :], compact if parsed else None


def _checked(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Called for every object of a filter, at any depth, with its escapes undone."""
    found = dict(pairs)
    if operator := next((name for name in _JAVASCRIPT if name in found), None):
        raise InputError(
            f"The filter uses {operator}, which would run JavaScript on the server. Use other operators."
        )
    if len(found) < len(pairs):
        raise InputError('The filter names a field twice. Join its conditions: {"$gte":1,"$lt":5}')
    return found
