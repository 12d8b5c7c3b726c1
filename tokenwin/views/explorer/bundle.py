"""Join the explorer's JavaScript modules into one script, since a lone HTML file cannot import."""

import importlib.util
import re
from pathlib import Path

STATIC = Path(__file__).with_name("static")

# The modules keep to these two forms: named imports from a sibling, and exported declarations.
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./(\w+)\.js";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:async )?(?:function|class|const) (\w+))", re.MULTILINE)


def script(entry: str) -> str:
    """Defines `tokenwin`, which holds each module's exports by the module's name."""
    modules: dict[str, str] = {}

    def add(name: str) -> None:
        source = (STATIC / f"{name}.js").read_text(encoding="utf-8")
        for _, needed in _IMPORT.findall(source):
            if needed not in modules:
                add(needed)
        body = _EXPORT.sub("", _IMPORT.sub(r"const \1 = tokenwin.\2;", source))
        exports = ", ".join(_EXPORT.findall(source))
        modules[name] = (
            f'tokenwin.{name} = (() => {{\n"use strict";\n{body}\nreturn {{ {exports} }};\n}})();\n'
        )

    add(entry)
    return "const tokenwin = {};\n" + "".join(modules.values())


def style() -> str:
    return "".join(
        (STATIC / f"{name}.css").read_text(encoding="utf-8") for name in ("explorer", "branches", "steps")
    )


def plotly_js() -> bytes:
    """The plotly.js that the plotly package ships, read without importing that package."""
    spec = importlib.util.find_spec("plotly")
    assert spec is not None and spec.origin is not None
    return (Path(spec.origin).parent / "package_data" / "plotly.min.js").read_bytes()
