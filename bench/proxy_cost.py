"""What the proxy costs, beside a direct connection in the same run. `python -m bench.proxy_cost [--write]`"""

import asyncio
import itertools
import json
import multiprocessing
import random
import statistics
import sys
import time

import psutil

from bench.docs import replace_section
from bench.engines import free_port
from phasetop.collectors.proxy.source import Proxy
from phasetop.collectors.transport.access import Access
from phasetop.collectors.transport.address import parse_address

_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_EVENT = {"id": "chatcmpl-" + "x" * 32, "object": "chat.completion.chunk", "created": 1798276775, "model": "model"}
_TOKEN = f"data: {json.dumps(_EVENT | {'choices': [{'index': 0, 'delta': {'content': ' word'}}]})}\n\n".encode()
_END = b"e\r\ndata: [DONE]\n\n\r\n0\r\n\r\n"
STREAMS, CHUNKS_PER_S, SECONDS = 128, 10_240, 8


async def _answer(reader, writer):
    """The path is /CHUNKS/GAP_S/v1/completions. Each chunk carries the time at which it was written."""
    while not reader.at_eof():
        try:
            head = await reader.readuntil(b"\r\n\r\n")
        except asyncio.IncompleteReadError:
            break
        await reader.readexactly(int(head.lower().split(b"content-length: ")[1].split()[0]))
        chunks, gap_s = map(float, head.split(b"/")[1:3])
        writer.write(_HEAD)
        start_s = time.perf_counter()
        for index in range(int(chunks)):
            data = b": %.6f\n%s" % (time.perf_counter(), _TOKEN)
            writer.write(b"%x\r\n%s\r\n" % (len(data), data))
            await asyncio.sleep(start_s + (index + 1) * gap_s - time.perf_counter())
        writer.write(_END)


def _serve(port):
    async def serve():
        await (await asyncio.start_server(_answer, "127.0.0.1", port, backlog=512)).serve_forever()

    asyncio.run(serve())


async def _stream(port, chunks, gap_s, body=b"{}", connection=None):
    """The time to its first chunk, and how long each read's newest chunk was on its way."""
    sent_s = time.perf_counter()
    reader, writer = connection or await asyncio.open_connection("127.0.0.1", port)
    head = f"POST /{chunks}/{gap_s}/v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    writer.write(head.encode() + body)
    ttft_s, delays_s, data = None, [], b""
    while not data.endswith(b"0\r\n\r\n"):
        data = await reader.read(1 << 16)
        if b"\r\n: " in data:
            ttft_s = ttft_s or time.perf_counter() - sent_s
            delays_s.append(time.perf_counter() - float(data.partition(b"\r\n: ")[2].partition(b"\n")[0]))
    if connection is None:
        writer.close()
    return ttft_s, delays_s


async def _median_ttft_ms(port, keeps_connection):
    connection = await asyncio.open_connection("127.0.0.1", port) if keeps_connection else None
    times_s = [(await _stream(port, 1, 0.005, connection=connection))[0] for _ in range(300)]
    return 1000 * statistics.median(times_s)


async def _flood(port):
    per_stream = CHUNKS_PER_S // STREAMS
    await asyncio.gather(*(_stream(port, per_stream * SECONDS, 1 / per_stream) for _ in range(STREAMS)))
    return STREAMS * per_stream * SECONDS


async def _worst_delay_ms(port, bodies):
    streams = asyncio.gather(*(_stream(port, 600, 0.01) for _ in range(8)))
    for body in bodies:
        await asyncio.sleep(0.5)
        await _stream(port, 1, 0.0, body)
    return 1000 * max(delay_s for _, delays_s in await streams for delay_s in delays_s)


def _in_a_process(measure, *arguments):
    """The client must not share the interpreter with the proxy's reading, as a real one does not."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_run, (measure, arguments))


def _run(measure, arguments):
    return asyncio.run(measure(*arguments))


def _megabyte_prompts():
    text = " ".join(random.Random(1).choices("river stone garden window candle market".split(), k=150_000))
    return [json.dumps({"messages": [{"role": "system", "content": f"{turn} {text}"}]}).encode() for turn in range(8)]


def _cpu_s(pid):
    return sum(psutil.Process(pid).cpu_times()[:2])


def measure(direct, proxy):
    through = int(proxy.url.rpartition(":")[2])
    yield from ("| | Direct | Through the proxy |", "|---|---|---|")
    for name, keeps in (("a connection that is kept", True), ("a new connection each time", False)):
        times_ms = (f"{_in_a_process(_median_ttft_ms, port, keeps):.2f} ms" for port in (direct, through))
        yield f"| Median TTFT of 300 requests, {name} | {' | '.join(times_ms)} |"
    delays_ms = (f"{_in_a_process(_worst_delay_ms, port, _megabyte_prompts()):.1f} ms" for port in (direct, through))
    yield f"| Worst delay of any chunk in 8 streams, beside eight 1 MB prompts | {' | '.join(delays_ms)} |"
    time.sleep(0.5)
    assert sum(each.prompt_change is not None for each in proxy.read(0.0).finished) == 7
    before = _cpu_s(proxy.pid), _cpu_s(None)
    sent = _in_a_process(_flood, through)
    relay, reading = ((_cpu_s(pid) - was) / SECONDS for pid, was in zip((proxy.pid, None), before, strict=True))
    time.sleep(0.5)  # the last events are on their way
    finished = proxy.read(0.0).finished
    counted, took_s = sum(each.output_tokens for each in finished), max(each.duration_s for each in finished)
    yield (
        f"| {CHUNKS_PER_S:,} chunks a second over {STREAMS} streams, for {SECONDS} s | | {counted:,} of {sent:,} read "
        f"in {took_s:.1f} s; {relay:.0%} of a core to pass them on, {reading:.0%} to read them |"
    )


def main():
    port = free_port()
    server = multiprocessing.Process(target=_serve, args=(port,), daemon=True)
    server.start()
    proxy = Proxy(("127.0.0.1", 0), parse_address(str(port)), Access(), itertools.count(1), keeps_text=False)
    try:
        lines = list(measure(port, proxy))
    finally:
        proxy.close()
        server.kill()
    print("\n".join(lines))
    if "--write" in sys.argv:
        replace_section("evidence/performance.md", "proxy", lines)


if __name__ == "__main__":
    main()
