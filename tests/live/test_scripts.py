"""scripts/serve.sh and sweep.sh with the real SGLang: a teacher stays up while two students come and go."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import tokenwin as tw
from tests.live.servers import SCRIPTS, free_ports, installed_venv

ROOT = Path(__file__).parents[2]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_a_sweep_under_a_served_teacher(tmp_path):
    from huggingface_hub import snapshot_download

    weights = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    checkpoints = [tmp_path / "step_1", tmp_path / "step_2"]
    for checkpoint in checkpoints:
        checkpoint.symlink_to(weights)
    student, teacher = map(str, free_ports(2))
    environment = os.environ | {
        "V": str(installed_venv()),
        "SGLANG_LAUNCH": f"bash {SCRIPTS / 'serve.sh'} 0",  # the later --port wins
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    serve = [ROOT / "scripts/serve.sh", "--teacher", MODEL, "--teacher-port", teacher]
    sweep = [ROOT / "scripts/sweep.sh", "--port", student, *checkpoints]
    score = ["--teacher", f"127.0.0.1:{teacher}", "--max-problems", "2", "--max-new-tokens", "8"]
    subprocess.run(
        [*serve, "--", *sweep, "--", *score], cwd=tmp_path, env=environment, check=True, timeout=1500
    )

    for checkpoint in checkpoints:  # the same weights on another server
        assert tw.summary(tw.load(tmp_path / f"sweep/{checkpoint.name}.parquet")).tie_share.tolist() == [1]
    assert (tmp_path / "sweep/compare.html").exists()
    for port in (student, teacher):
        with socket.socket() as probe:
            assert probe.connect_ex(("127.0.0.1", int(port)))
