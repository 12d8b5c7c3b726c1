"""The shell scripts, with a fake SGLang. tests/live runs the first two with the real one."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import tokenwin as tw
from tests.fakes.sglang import FakeSGLang
from tests.live.servers import free_ports

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The scripts are for Linux")

ROOT = Path(__file__).parents[2]
SCORING = ["--max-problems", "2", "--max-new-tokens", "4", "--reward", "operator:is_"]


@pytest.fixture
def start(tmp_path):
    environment = os.environ | {
        "SGLANG_LAUNCH": f"{sys.executable} -m tests.fakes.launch",
        "PYTHONPATH": str(ROOT),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }

    def started(script, *arguments, **variables):
        # A test run in the background ignores Ctrl-C, and bash could then not trap it.
        command = ["env", "--default-signal=INT", ROOT / "scripts" / script, *map(str, arguments)]
        return subprocess.Popen(
            command, cwd=tmp_path, env=environment | variables, stderr=subprocess.PIPE, text=True
        )

    return started


def ended(process):
    said = process.communicate(timeout=120)[1]
    return process.returncode, said


def launches(folder):
    return {
        log.name.split("-")[0]: json.loads(log.read_text().splitlines()[0]) for log in folder.rglob("*.log")
    }


def assert_gone(pids):
    deadline = time.monotonic() + 10
    while True:
        states = subprocess.run(["ps", "-o", "stat=", "-p", ",".join(map(str, pids))], capture_output=True)
        if all(state.startswith(b"Z") for state in states.stdout.split()):
            return
        assert time.monotonic() < deadline, "A server's process is still running"
        time.sleep(0.1)


def test_serve_gives_each_model_its_gpus_and_stops_only_its_own(start, tiny_tokenizer, tmp_path):
    one, two = free_ports(2)
    student = ["--student", tiny_tokenizer, "--student-port", one, "--student-options", "--note x"]
    teacher = ["--teacher", tiny_tokenizer, "--teacher-port", two, "--teacher-gpus", "2,5"]
    command = 'curl -sf --noproxy "*" "$STUDENT_URL/health" "$TEACHER_URL/health" && exit 3'
    with FakeSGLang(tiny_tokenizer) as bystander:
        assert ended(start("serve.sh", *student, *teacher, "--", "sh", "-c", command))[0] == 3
        code, said = ended(start("serve.sh", "--student", tiny_tokenizer, "--student-port", bystander.port))
        assert (code, "is in use" in said) == (2, True)
    found = launches(tmp_path)
    assert [found["student"][name] for name in ("host", "gpus", "tp_size", "note")] == [
        "127.0.0.1",
        "0",
        "1",
        "x",
    ]
    assert [found["teacher"][name] for name in ("host", "gpus", "tp_size")] == ["127.0.0.1", "2,5", "2"]
    assert_gone(found["student"]["pids"] + found["teacher"]["pids"])


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_serve_stops_its_servers_on_a_signal(start, tiny_tokenizer, tmp_path, stop):
    process = start("serve.sh", "--student", tiny_tokenizer, "--student-port", *free_ports(1))
    assert any("Ctrl-C" in line for line in process.stderr)
    process.send_signal(stop)
    assert ended(process)[0] == 128 + stop
    assert_gone(launches(tmp_path)["student"]["pids"])


def test_serve_shows_the_log_of_a_server_that_fails(start, tiny_tokenizer):
    one, two = free_ports(2)
    models = [
        "--student",
        tiny_tokenizer,
        "--student-port",
        one,
        "--teacher",
        "absent",
        "--teacher-port",
        two,
    ]
    code, said = ended(start("serve.sh", *models, "--", "true"))
    assert code == 1 and "The teacher has ended" in said and "No model at absent" in said


@pytest.mark.slow
def test_sweep_scores_each_checkpoint_and_compares_them_in_step_order(start, tiny_tokenizer, tmp_path, capfd):
    checkpoints = [shutil.copytree(tiny_tokenizer, tmp_path / f"my run/step_{n}/actor") for n in (100, 20)]
    code, said = ended(
        start("sweep.sh", "--port", *free_ports(1), *checkpoints, "--", "--teacher", "self", *SCORING)
    )
    assert code == 0, said
    for n, checkpoint in zip((100, 20), checkpoints, strict=True):
        assert tw.load(tmp_path / f"sweep/step_{n}.parquet").provenance["student"]["name"] == str(checkpoint)
    table = capfd.readouterr().out.rpartition("accuracy")[2]
    assert 0 < table.index("step_20") < table.index("step_100")
    assert (tmp_path / "sweep/compare.html").exists()


@pytest.mark.slow
def test_a_slurm_task_scores_its_shard_on_its_own_gpus(start, tiny_tokenizer, tmp_path):
    slurm = {"SLURM_JOB_ID": str(os.getpid()), "SLURM_ARRAY_TASK_ID": "1", "SLURM_SUBMIT_DIR": str(ROOT)}
    task = start(
        "shards.sbatch",
        tiny_tokenizer,
        tiny_tokenizer,
        *SCORING,
        **slurm,
        SHARDS="2",
        CUDA_VISIBLE_DEVICES="4,6,7",
    )
    code, said = ended(task)
    assert code == 0, said
    assert tw.load(tmp_path / "shards/shard-1-of-2.parquet").rollouts().problem.tolist() == [1]
    assert {role: launch["gpus"] for role, launch in launches(tmp_path).items()} == {
        "student": "4",
        "teacher": "6,7",
    }
