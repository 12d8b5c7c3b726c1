"""Stands in for `python -m sglang.launch_server`. Like SGLang, it has a worker process."""

import argparse
import json
import os
import subprocess
import threading
import zlib

from tests.fakes.sglang import FakeSGLang

parser = argparse.ArgumentParser()
for name in ("--model-path", "--host", "--port", "--tp-size", "--note"):
    parser.add_argument(name)
options = parser.parse_args()
if not os.path.isdir(options.model_path):
    raise SystemExit(f"No model at {options.model_path}")
worker = subprocess.Popen(["sleep", "600"])
facts = {"gpus": os.environ["CUDA_VISIBLE_DEVICES"], "pids": [os.getpid(), worker.pid]}
print(json.dumps(vars(options) | facts), flush=True)
server = FakeSGLang(options.model_path, salt=zlib.crc32(options.model_path.encode()) % 1000)
server.port = int(options.port)
with server:
    threading.Event().wait()
