import queue

from phasetop.collectors.transport.deadlines import Deadlines

PATIENCE_S = 30


def test_a_near_deadline_expires_though_a_far_one_was_set_first():
    deadlines, expired = Deadlines(), queue.SimpleQueue()
    far = deadlines.set(3600, lambda: expired.put("far"))
    near = deadlines.set(0.01, lambda: expired.put("near"))
    assert expired.get(timeout=PATIENCE_S) == "near"
    assert (deadlines.cancel(near), deadlines.cancel(far)) == (False, True)


def test_a_deadline_expires_after_a_spell_with_none():
    deadlines, expired = Deadlines(), queue.SimpleQueue()
    for turn in range(3):
        deadlines.cancel(deadlines.set(3600, lambda: expired.put("cancelled")))
        deadlines.set(0.01, lambda turn=turn: expired.put(turn))
        assert expired.get(timeout=PATIENCE_S) == turn
