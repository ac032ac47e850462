from phasetop.monitor.hardware.history import HardwareHistory, Placement


def watch(source, ticks=4, before_tick=lambda tick: None, **placement):
    """The view after reading a source once a second, on a made-up clock."""
    history = HardwareHistory(window_s=10, interval_s=1)
    for tick in range(ticks):
        before_tick(tick)
        history.add(source.read(float(tick)))
    return history.view(ticks - 1, Placement(**{"local": True, **placement}))


def reasons(device):
    return [(throttle.reason, throttle.severity) for throttle in device.throttling]


def write_files(folder, files):
    for name, content in files.items():
        if content is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())
