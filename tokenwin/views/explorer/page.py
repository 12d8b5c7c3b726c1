"""The explorer as one HTML file that holds every token and needs no network."""

import base64
import html
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tokenwin import files
from tokenwin.errors import InputError, warn
from tokenwin.run.entries import batched
from tokenwin.run.optional import OPTIONAL, is_stored
from tokenwin.run.records import STUDENT_PAIR, Detail
from tokenwin.run.run import Run
from tokenwin.text.pictures import Picture
from tokenwin.views.explorer import branches, bundle, payload, thumbnails
from tokenwin.views.explorer.timeline import has_steps
from tokenwin.views.explorer.viewer import Explorer
from tokenwin.views.explorer.wire import pack

SLOW_BYTES, MAX_BYTES = 200e6, 1e9
MAX_BYTES_WITH_ALTERNATIVES = 100e6
MAX_BYTES_OF_STEPS, MAX_ROLLOUTS_OF_STEPS = 100e6, 8192  # past either, a file holds only some steps
_BYTES_PER_VALUE = 2.4  # after compression and base64, to foresee a page's size
_TOKENS_PER_BLOCK = 1 << 17


def opening_tags(title: str, *, served: bool) -> bytes:
    policy = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
    policy += "; connect-src 'self'" if served else ""
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<link rel="icon" href="data:,">\n'
        f"<title>{html.escape(title)} \u00b7 tokenwin</title>\n"
        '<body class="tw-page">\n<noscript>This page needs JavaScript.</noscript>\n'
    ).encode(errors="replace")


def head(explorer: Explorer, *, served: bool, above: str = "", held: Run | None = None) -> bytes:
    """The page up to its data. It draws the overview while the browser still reads the rest."""
    start = (
        f'<style>{bundle.style()}</style>\n{above}<div id="tokenwin">'
        "Loading. If this stays, the file is incomplete: copy or download it again.</div>\n"
    )
    code = f"{bundle.script('page')}tokenwin.page.start({str(served).lower()});"
    parts = [
        opening_tags(explorer.title, served=served),
        start.encode(errors="replace"),
        _block("opening", explorer.opening(can_ask=served, held=held)),
    ]
    return b"".join(
        [*parts, b"<script>", bundle.plotly_js(), b"</script>\n<script>", code.encode(), b"</script>\n"]
    )


def write_page(explorer: Explorer, path: Path, above: str = "", held: Run | None = None) -> None:
    """`above` is HTML to go before the explorer. Curves are of the whole run, whatever is `held`."""
    run = held or _steps_that_fit(explorer.run)
    _check_size(run)
    groups = list(batched(run.contents.index, _TOKENS_PER_BLOCK))
    pairs, seen = [STUDENT_PAIR, *run.contents.pairs, *payload.controls_of(run.contents)], set[Picture]()

    def blocks(number: int) -> bytes:
        records = [entry.read(Detail.AMOUNTS) for entry in groups[number]]
        seen.update(
            [p for record in records for pair in pairs for p in thumbnails.seen_by(record, pair) or ()]
        )
        details = pack([payload.details(record, run.contents) for record in records], mostly_text=True)
        tokens = pack(payload.tokens(records, run.contents))
        return _block(f"tokens-{number}", tokens, len(records)) + _block(f"details-{number}", details)

    # zlib, numpy and Arrow release the interpreter's lock, so threads do help.
    with files.replacing(path) as file, ThreadPoolExecutor(4) as threads:
        # The head works out every loss. Blocks that started beside it would do that again.
        start = head(explorer, served=False, above=above, held=run) if run.contents.signal.loss else None
        body = threads.map(blocks, range(len(groups)))
        file.write(start or head(explorer, served=False, above=above, held=run))
        file.writelines(body)
        pictures, side = sorted(seen, key=lambda picture: picture.digest), thumbnails.side_for(len(seen))
        made = list(threads.map(lambda picture: thumbnails.thumbnail(picture, side), pictures))
        thumbnails.warn_of_lacking(made)
        file.writelines(
            _block(f"image-{p.digest}", pack(small)) for p, small in zip(pictures, made, strict=True)
        )
        file.writelines(_block(*named) for named in branches.written(run.contents))
        file.writelines(_alternatives(run, MAX_BYTES_WITH_ALTERNATIVES - file.tell()))
        file.write(b'<i id="tw-end"></i>\n')


def foreseen_bytes(run: Run) -> float:
    values, pairs, signal = 0, run.contents.pairs, run.contents.signal
    per_pair = 1 + bool(signal.control) + 3 * bool(signal.loss)  # its net delta; its push, loss and rest
    columns = 2 + len(pairs) * per_pair + len(payload.controls_of(run.contents))
    for entry in run.contents.index:
        optional = sum(
            is_stored(entry, name, pair)
            for name, (of_student, _) in OPTIONAL.items()
            for pair in (pairs[:1] if of_student else pairs)
        )
        values += entry.n_tokens * (columns + optional + 2 * len(entry.value_names))
    return values * _BYTES_PER_VALUE


def _steps_that_fit(run: Run) -> Run:
    """Of a long log, evenly spaced steps from the last to the first, and the rollouts that have no step."""
    if not has_steps(run.contents):
        return run
    steps = list(run.contents.by_step)
    excess = max(foreseen_bytes(run) / MAX_BYTES_OF_STEPS, len(run) / MAX_ROLLOUTS_OF_STEPS)
    if excess <= 1:
        return run
    gaps = max(math.floor(len(steps) / excess) - 1, 0)
    kept = {steps[-1], *(steps[i * (len(steps) - 1) // gaps] for i in range(gaps))}
    warn(
        f"The page has the curves of all {len(steps):,} steps, but the rollouts of only {len(kept):,}, "
        "evenly spaced. To open every step, use --serve."
    )
    return Run(run.contents.only(e for e in run.contents.index if e.step is None or e.step in kept))


def _check_size(run: Run) -> None:
    size = foreseen_bytes(run)
    advice = "Use --serve, which sends rollouts as you open them, or keep fewer with --max-requests."
    if size > MAX_BYTES:
        raise InputError(
            f"The page would be about {size / 1e9:.1f} GB, and a browser can open at most 1 GB. {advice}"
        )
    if size > SLOW_BYTES:
        warn(f"The page will be about {size / 1e6:.0f} MB, and slow to open. {advice}")


def _alternatives(run: Run, room: float) -> list[bytes]:
    """The top-k lists of every rollout, or of none."""
    blocks = []
    for row, entry in enumerate(run.contents.index):
        has_lists = any(score.holds("top_ids") for score in entry.scores)
        if has_lists and (lists := payload.alternatives(entry.read(Detail.TOP_TOKENS), run.contents)):
            blocks.append(_block(f"alternatives-{row}", pack(lists)))
            room -= len(blocks[-1])
            if room < 100:
                warn("The top alternatives are left out to keep the page under 100 MB. --serve shows them.")
                return [b'<i id="tw-no-alternatives"></i>\n']
    return blocks


def _block(name: str, data: bytes, rollouts: int = 0) -> bytes:
    """Base64 holds no "<", so nothing in a run can end the element."""
    counted = f' data-rollouts="{rollouts}"' if rollouts else ""
    tag = f'<script type="application/octet-stream" id="tw-{name}"{counted}>'
    return tag.encode() + base64.b64encode(data) + b"</script>\n"
