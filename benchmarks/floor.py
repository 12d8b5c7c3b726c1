"""The floor: the work on an eval JSONL that no viewer can avoid.

`python -m benchmarks.floor FILE TOKENIZER` prints JSON, in seconds: `from_jsonl` (import, parse, tokenise,
pack) and `from_parquet` (import, read, pack), and in MB: `page_mb` (16-bit values, deflated, plus plotly.js).
"""

import json
import sys
import tempfile
import time
import zlib


def main(path: str, tokenizer_name: str) -> None:
    marks = [time.perf_counter()]

    def lap() -> float:
        marks.append(time.perf_counter())
        return marks[-1] - marks[-2]

    import msgspec
    import numpy as np
    import pandas  # noqa: F401  (part of the unavoidable start-up)
    import plotly.offline
    import pyarrow as pa
    import pyarrow.parquet as pq
    from tokenizers import Tokenizer

    plotly_bytes = len(plotly.offline.get_plotlyjs())
    imports = lap()

    texts, student, teacher = [], [], []
    with open(path, "rb") as lines:
        for line in lines:
            row = msgspec.json.decode(line)
            texts.append(row["student_response"])
            student.append(np.array(row["token_stats"]["student_logprobs"], np.float32))
            teacher.append(np.array(row["token_stats"]["teacher_logprobs"], np.float32))
    parse = lap()

    tokenizer = Tokenizer.from_pretrained(tokenizer_name)
    ids = [
        np.array(encoding.ids, np.int32)
        for start in range(0, len(texts), 32)
        for encoding in tokenizer.encode_batch_fast(texts[start : start + 32], add_special_tokens=False)
    ]
    tokenise = lap()

    packed = 0
    for token_ids, s, t in zip(ids, student, teacher, strict=True):
        columns = (token_ids.astype(np.uint16), s.astype(np.float16), (t - s).astype(np.float16))
        planes = b"".join(c.view(np.uint8).reshape(-1, 2).T.tobytes() for c in columns)
        packed += len(zlib.compress(planes, 1))
    pack = lap()

    with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
        table = pa.table({"ids": ids, "student": student, "teacher": teacher})
        pq.write_table(table, file.name, compression="zstd", use_dictionary=False)
        lap()
        pq.read_table(file.name)
        read = lap()

    figures = {
        "from_jsonl": imports + parse + tokenise + pack,
        "from_parquet": imports + read + pack,
        "page_mb": (packed * 4 / 3 + plotly_bytes) / 1e6,
    }
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
