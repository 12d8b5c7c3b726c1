"""`help()` on any public name explains each argument, and shows an example that runs."""

import doctest
import inspect
import re

import pytest

import tokenwin as tw

NEVER_CALLED_BY_USERS = ("Run", "Session")  # these come from `load`, `score` and `connect`


def public():
    for name in tw.__all__:
        yield name, (value := getattr(tw, name))
        for member in vars(value) if inspect.isclass(value) else ():
            found = getattr(value, member)
            if not member.startswith("_") and (inspect.isroutine(found) or isinstance(found, property)):
                yield f"{name}.{member}", found


PUBLIC = dict(public())
CALLED = [
    name
    for name, value in PUBLIC.items()
    if callable(value)
    and name not in NEVER_CALLED_BY_USERS
    and not (inspect.isclass(value) and issubclass(value, Exception))
]


def docstring(name):
    """Its own: neither inherited, nor the signature that a dataclass is given in place of one."""
    text = inspect.cleandoc(PUBLIC[name].__doc__ or "")
    return "" if text.startswith(f"{name}(") else text


def explained(text):
    """The names that stand before a colon under `Args:`. Several may share a line."""
    section = re.search(r"^Args:\n((?:(?: +.*)?\n)*)", f"{text}\n", re.MULTILINE)
    heads = re.findall(r"^ {4}([\w*][\w*,\s]*?)(?: \(.*?\))?:\s", section[1] if section else "", re.MULTILINE)
    return set(re.findall(r"\w+", " ".join(heads)))


def test_only_a_name_with_its_own_entry_counts_as_explained():
    text = "Uses n.\n\nArgs:\n    a: Like b: or\n        c: too.\n    d, **e: Both.\n\nReturns:\n    f: No."
    assert explained(text) == {"a", "d", "e"}


@pytest.mark.parametrize("name", PUBLIC)
def test_it_opens_with_a_sentence(name):
    assert docstring(name).partition("\n\n")[0].endswith(".")


@pytest.mark.parametrize("name", CALLED)
def test_each_argument_is_explained(name):
    arguments = set(inspect.signature(PUBLIC[name]).parameters) - {"self"}
    # `connect` takes all the options of `score`, and may send the reader there.
    if arguments == set(inspect.signature(tw.score).parameters) and "`tw.score`" in docstring(name):
        name = "score"
    assert arguments - explained(docstring(name)) == set()


@pytest.mark.parametrize("name", [name for name in CALLED if "." not in name or name.startswith("Run.")])
def test_it_has_an_example(name):
    assert re.search(r"^Examples?:\n(.*\n)*? +>>> ", docstring(name), re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PUBLIC if ">>>" in docstring(name)])
def test_its_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(docstring(name), {"tw": tw}, name, None, 0)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    said = []
    assert not runner.run(example, out=said.append).failed, "".join(said)
