import pytest
from msgspec.structs import replace

from phasetop.collectors.readings.hardware import DeviceProcess
from phasetop.monitor.output.doctor import Report
from phasetop.monitor.output.doctor_markdown import markdown_report
from tests.monitor.diagnosis.rig import GIB, GPU, Rig, gpu


def report_of(rig, *notes):
    return markdown_report(Report(rig.snapshots[-1], 15, False, notes=notes), "1.0")


@pytest.mark.parametrize(
    "model", ["/home/alice/models/llama-8b.gguf", r"C:\Users\alice\llama-8b.gguf", "alice/llama-8b"]
)
def test_it_has_no_user_host_or_path(model):
    neighbour = DeviceProcess(99, 3 * GIB, "/home/alice/bin/train")
    rig = Rig("ollama", info={"model": model, "model_path": model, "gpu_share": 0.7})
    rig.run(step_s=0.08, gpus=[gpu(processes=(*GPU.processes, neighbour))])
    notes = (
        "gpu-box:8000 has not answered.",
        "No route to gpu-box.",
        "See http://10.1.2.3/x and ~/alice/log for more.",
    )
    text = report_of(rig, *notes)
    assert "| Model | llama-8b |" in text
    assert "`gpu_shared`" in text
    assert " tok/s" in text
    assert [word for word in ("alice", "gpu-box", "10.1.2.3") if word in text] == []


def test_a_servers_text_is_no_markup():
    rig = Rig(info={"model": "a|b <img src=x> [x](y) **z** @admin", "version": "`1`"}).run()
    text = report_of(rig)
    assert r"| Model | a\|b \<img src=x\> \[x\](y) \*\*z\*\* @ admin |" in text
    assert r"vllm \`1\`" in text


def test_a_message_as_the_verdict_names_no_host():
    snapshot = Rig().run().snapshots[-1]
    message = "gpu-box:8000 refused the connection."
    down = replace(
        snapshot, message=message, diagnosis=replace(snapshot.diagnosis, headline=message, kind="unavailable")
    )
    assert markdown_report(Report(down, 15, False), "1.0").startswith("### the server refused")
