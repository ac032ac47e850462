from types import SimpleNamespace

from phasetop.widgets.feeds import Update
from phasetop.widgets.frame import frame
from phasetop.widgets.probe_run import ProbeRun
from phasetop.widgets.state import State
from tests.monitor.probe.scripted import Scripted
from tests.widgets.screens import as_text


def test_a_finished_probe_is_as_in_its_golden_file(golden, seeded):
    server = Scripted()
    result = server.probe()
    session = SimpleNamespace(targets=[SimpleNamespace(endpoint=server)], snapshots=(server.look(),))
    name = session.snapshots[0].name
    state = State(probes={name: ProbeRun(session, name, lambda: None, result=result)})
    state.receive(Update(session.snapshots))
    state.open("probe")
    golden.check_text("probe-80x24", "".join(line.rstrip() + "\n" for line in as_text(frame(state, 80, 24), 80)))
