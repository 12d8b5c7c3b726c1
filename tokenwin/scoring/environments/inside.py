"""The first thing to run in a sandbox. It sets the limits, then runs the code on its standard input.

sandbox.py passes this file's text to `python -c`, so it can import nothing of tokenwin.
"""

import ast
import linecache
import os
import resource
import site
import sys
import traceback
import types

_FILE = "<code>"
_THREADS, _OPEN_FILES = 128, 64


def main(seconds: int, memory_bytes: int) -> int:
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 1))
    for kind, most in (
        (resource.RLIMIT_AS, memory_bytes),
        (resource.RLIMIT_NPROC, _THREADS),
        (resource.RLIMIT_NOFILE, _OPEN_FILES),
        (resource.RLIMIT_CORE, 0),
    ):
        already = resource.getrlimit(kind)[1]
        most = most if already == resource.RLIM_INFINITY else min(most, already)
        resource.setrlimit(kind, (most, most))
    code = sys.stdin.read()
    os.dup2(1, 2)  # so the real standard error tells only of a sandbox that failed to start
    site.setquit()
    del sys.argv[1:]
    linecache.cache[_FILE] = (len(code), None, code.splitlines(keepends=True), _FILE)
    try:
        _run(code)
    except Exception as error:
        # Only the code's own lines: a library's would fill the model's context, and show the user's paths.
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == _FILE]
        lines = ["Traceback (most recent call last):\n"] if frames else []
        lines += [f'  File "{_FILE}", line {f.lineno}, in {f.name}\n    {f.line}\n' for f in frames[-3:]]
        os.write(1, "".join(lines + traceback.format_exception_only(error)).encode(errors="replace"))
        return 1
    return 0


def _run(code: str) -> None:
    """As a notebook's cell, which shows the value of a last expression."""
    tree = ast.parse(code, _FILE)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    sys.modules["__main__"] = module = types.ModuleType("__main__")
    exec(compile(tree, _FILE, "exec"), vars(module))
    if isinstance(last, ast.Expr):
        sys.displayhook(eval(compile(ast.Expression(last.value), _FILE, "eval"), vars(module)))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
