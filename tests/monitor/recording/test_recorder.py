import gzip
import json
import os
import threading

import pytest
from msgspec.structs import replace

from bench import captures
from phasetop.collectors.engines.source import EngineSource
from phasetop.collectors.readings.engine import EngineReading, ServerInfo
from phasetop.collectors.readings.process import Launch, ServerProcess
from phasetop.monitor.formats.paths import without_folders
from phasetop.monitor.pipeline import Marker, ModelReading, TargetSetup
from phasetop.monitor.recording import recent
from phasetop.monitor.recording.format import RecordingError
from phasetop.monitor.recording.packer import SEGMENT_TICKS
from phasetop.monitor.recording.reader import Recording
from phasetop.monitor.recording.recent import RecentHistory
from phasetop.monitor.recording.recorder import Recorder
from tests.monitor.recording.runs import Run, Scripted, record_script, replayed


def record_capture(name, path):
    run, endpoint = Run(), captures.CaptureEndpoint(captures.load(name))
    recorder = run.record(path)
    run.add(TargetSetup(endpoint.address.url, name))

    def take(reading):
        run.post(0, reading)
        run.tick(reading.time_s)

    source = EngineSource(endpoint, on_waiting=take)
    while endpoint.now_s < endpoint.capture.end_s:
        take(source.read())
        endpoint.now_s += 1
    recorder.close()
    return run


def test_a_busy_server_replays_to_the_same_snapshots_in_under_5_mb_an_hour(tmp_path):
    run = Run()
    recorder = run.record(tmp_path / "run")
    run.simulate("thermal-throttling", 130)
    recorder.close()

    without_paths = [(replace(live, info=replace(live.info, model_path=None)),) for (live,) in run.seen]
    assert replayed(tmp_path / "run") == without_paths
    assert run.seen[-1][0].total.generated_tokens > 10_000
    assert len(Recording(tmp_path / "run").bookmarks) == 2
    assert (tmp_path / "run").stat().st_size / 130 * 3600 < 5e6


@pytest.mark.parametrize("name", ["vllm/restart", "vllm/data_parallel", "llamacpp/long-prefill-stall", "ollama/chat"])
def test_real_engines_replay_to_the_same_figures(name, tmp_path):
    run = record_capture(name, tmp_path / "run")

    for (again,), (live,) in zip(replayed(tmp_path / "run"), run.seen, strict=True):
        assert (again.status, again.now, again.total, again.restarts) == (
            live.status,
            live.now,
            live.total,
            live.restarts,
        )


def test_the_prompts_that_old_llamacpp_lists_are_not_stored(tmp_path):
    slots = [row["body"] for row in captures.load("llamacpp/old-b5649").replies["/slots"] if row["status"] == 200]
    prompts = {slot["prompt"][-30:] for body in slots for slot in json.loads(body) if slot.get("prompt")}
    record_capture("llamacpp/old-b5649", tmp_path / "run")

    stored = gzip.decompress((tmp_path / "run").read_bytes()).decode()
    assert prompts
    assert not [prompt for prompt in prompts if json.dumps(prompt)[1:-1] in stored]


def test_no_folder_is_stored(tmp_path):
    model = "/home/jane doe/secret/model.gguf"
    info = ServerInfo("llamacpp", "llama.cpp", model=model, other_models=(model + "2",), model_path=model)
    process = ServerProcess((1,), "/home/jane doe", Launch())

    def script(server):
        server.run.post(0, EngineReading(0.5, "ok", info=info, run_id=f"17 {model}", process=process))
        server.run.post(0, ModelReading(problem=f"{model} is not readable. Give --model."))
        server.run.tick(1.0)

    record_script(tmp_path / "run", script)

    assert b"jane" not in gzip.decompress((tmp_path / "run").read_bytes())
    assert replayed(tmp_path / "run")[0][0].info.model == "model.gguf"


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("meta-llama/Llama-3.1-8B", "meta-llama/Llama-3.1-8B"),
        ("hf.co/unsloth/Qwen3:Q4", "hf.co/unsloth/Qwen3:Q4"),
        ("C:\\Users\\Jo\\m.gguf", "m.gguf"),
        ("~/models/m.gguf", "m.gguf"),
        ("/srv/acme/llama/", "llama/"),
        ("Cannot read '/a/b/c.gguf'. Try org/name or ../x/y.", "Cannot read 'c.gguf'. Try org/name or y."),
    ],
)
def test_folders_are_cut_and_hub_names_are_not(text, kept):
    assert without_folders(text) == kept


def test_every_tick_is_on_disk_without_a_close(tmp_path):
    os.mkfifo(tmp_path / "pipe")  # so that the test can wait for each write, and need not poll
    reader = os.open(tmp_path / "pipe", os.O_RDWR)
    recorder = Recorder(tmp_path / "pipe", overwrite=True)
    server, data = Scripted(Run(recorder)), b""
    for _ in range(3):
        server.work(1)
        data += os.read(reader, 1 << 16)
    (tmp_path / "killed").write_bytes(data)
    recorder.close()
    os.close(reader)

    assert replayed(tmp_path / "killed") == server.run.seen
    assert "cut off" in Recording(tmp_path / "killed").notice


def test_a_file_is_replaced_only_when_asked(tmp_path):
    path = tmp_path / "run"
    path.write_text("precious")
    with pytest.raises(RecordingError, match="exists"):
        Recorder(path)
    assert path.read_text() == "precious"

    recorder = Recorder(path, overwrite=True)
    Scripted(Run(recorder)).work(2)
    recorder.close()
    assert len(replayed(path)) == 2


def test_an_overwrite_that_comes_to_nothing_keeps_the_old_file(tmp_path):
    (tmp_path / "run").write_text("precious")
    Recorder(tmp_path / "run", overwrite=True).close()
    assert [each.read_text() for each in tmp_path.iterdir()] == ["precious"]


def test_a_run_that_never_ticked_leaves_no_file(tmp_path):
    Recorder(tmp_path / "run").close()
    assert not (tmp_path / "run").exists()


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="needs /dev/full")
def test_a_full_disk_stops_the_recording_and_not_the_run():
    told = []
    recorder = Recorder("/dev/full", on_problem=told.append)
    last = Scripted(Run(recorder)).work(130)
    recorder.close()

    assert told == [recorder.problem]
    assert "no space left" in recorder.problem
    assert last.total.generated_tokens == 129 * 200


def test_a_disk_that_hangs_stops_the_recording_and_not_the_run(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDWR)
    recorder = Recorder(tmp_path / "pipe", overwrite=True)
    for second in range(400):  # far more than the pipe and the backlog hold
        recorder.event(None, Marker(second, os.urandom(900).hex()))
        recorder.tick(second, ())
    recorder.close()
    os.close(reader)

    assert "does not respond" in recorder.problem


def test_recent_history_keeps_the_end_of_a_long_run_and_what_was_said_at_its_start(tmp_path, monkeypatch):
    monkeypatch.setattr(recent, "MAX_BYTES", 1)
    history = RecentHistory()
    server = Scripted(Run(history))
    server.run.post(0, ModelReading(problem="Said once."))
    server.work(SEGMENT_TICKS + 14)
    server.run.post(None, Marker(server.run.time_s, "here"))
    live = server.work(1)
    saver = threading.Thread(target=history.save, args=(tmp_path / "saved",))
    saver.start()
    saver.join()

    again = replayed(tmp_path / "saved")
    (last,) = again[-1]
    assert len(again) == 15
    assert (last.name, last.history[-1].marker, last.bandwidth) == ("box", "here", live.bandwidth)
    assert replace(last.now, ttft=None, itl=None) == replace(live.now, ttft=None, itl=None)
    assert Recording(tmp_path / "saved").notice is None


def test_recent_history_can_be_saved_again_but_not_over_a_file(tmp_path):
    history = RecentHistory()
    with pytest.raises(RecordingError, match="nothing"):
        history.save(tmp_path / "first")
    server = Scripted(Run(history))
    server.work(3)
    history.save(tmp_path / "first")
    server.work(3)
    with pytest.raises(RecordingError, match="exists"):
        history.save(tmp_path / "first")
    history.save(tmp_path / "second")

    assert replayed(tmp_path / "first") == server.run.seen[:3]
    assert replayed(tmp_path / "second") == server.run.seen
