"""Memory and encodings of `score` with large images: `python -m benchmarks.images`. It needs 6 GB of disk.

The images are SYNTHETIC noise, which PNG cannot compress, and the server is the tests' fake SGLang.
"""

import base64
import io
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import Results, cost_of, start

PROBLEMS, SIDE, SAMPLES = 512, 1000, 2
SELF = [sys.executable, "-m", "benchmarks.images"]


def write(folder: Path, n_problems: int) -> None:
    """As Hugging Face stores a column of images."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq
    from PIL import Image

    from tests.fakes.vision import write_qwen_vl

    write_qwen_vl(folder / "model", weights=False)
    random, rows = np.random.default_rng(0), []
    for i in range(n_problems):
        Image.fromarray(random.integers(0, 256, (SIDE, SIDE, 3), np.uint8)).save(file := io.BytesIO(), "JPEG")
        rows.append(
            {"problem": f"<image>Synthetic {i}", "images": [{"bytes": file.getvalue(), "path": None}]}
        )
    pq.write_table(pa.Table.from_pylist(rows), folder / "problems.parquet", row_group_size=100)


def serve(folder: Path) -> None:
    import threading

    import msgspec
    from aiohttp import web

    from tests.fakes.sglang import FakeSGLang
    from tests.fakes.tiny import EOS, encode
    from tests.fakes.vision import picture

    small = f"data:image/png;base64,{base64.b64encode(picture().png()).decode()}"

    class Glancing(FakeSGLang):
        """It receives each image whole, and then answers as for a small one, to spare the CPU."""

        async def _generate(self, request: web.Request) -> web.Response:
            body = msgspec.json.decode(await request.content.read())
            body["image_data"] = [small for _ in body.get("image_data", ())]
            return web.json_response(self._answer(body))

    script = encode(folder / "model", "The answer" + EOS)
    with Glancing(folder / "model", script=script) as server:
        print(server.url, flush=True)
        threading.Event().wait()


def score(folder: Path, url: str) -> None:
    """Prints how many images were encoded as PNG, how many distinct ones were shown, and the scores made."""
    from unittest import mock

    import tokenwin as tw
    from tokenwin.inputs.images import pixels

    encodings, png_of = [], pixels.png_of

    def counted(image: "pixels.Image.Image") -> bytes:
        encodings.append(image.size)
        return png_of(image)

    with mock.patch.object(pixels, "png_of", counted):
        run = tw.score(
            student=url,
            teachers=["self"],
            contexts=["blank_image", "other_image"],
            dataset=folder / "problems.parquet",
            n_samples_per_prompt=SAMPLES,
            output=folder / "run.parquet",
        )
    index = run.contents.index
    shown = {image for entry in index for image in entry.images}
    print(len(encodings), len(shown) + 1, sum(s.holds("logprob") for entry in index for s in entry.scores))


def main(n_problems: int) -> None:
    results = Results()
    with tempfile.TemporaryDirectory() as folder:
        cost_of(*SELF, "write", folder, n_problems)
        with start(*SELF, "serve", folder) as server:
            try:
                assert server.stdout
                cost = cost_of(*SELF, "score", folder, server.stdout.readline().strip())
            finally:
                server.terminate()
        gigabytes = Path(folder, "run.parquet").stat().st_size / 1e9
    encoded, distinct, scores = map(int, cost.stdout.split())
    if scores != 3 * SAMPLES * n_problems:
        raise SystemExit(f"Only {scores} scores were made")
    what = f"memory of `score`, {n_problems} images of a megapixel ({gigabytes:.1f} GB stored)"
    results.amount(what, cost.megabytes, "MB")
    results.ratio("PNG encodings, to distinct images", encoded, distinct, "images")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", folder, n]:
            write(Path(folder), int(n))
        case ["serve", folder]:
            serve(Path(folder))
        case ["score", folder, url]:
            score(Path(folder), url)
        case fewer:
            main(int(fewer[0]) if fewer else PROBLEMS)
