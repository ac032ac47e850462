"""What SGLang's HTTP server counts for all replicas at once: latencies, first tokens, and how requests ended."""

from phasetop.collectors.engines.outcomes import generates, replies_of
from phasetop.collectors.engines.sglang import metrics
from phasetop.collectors.engines.vllm_like import less
from phasetop.collectors.readings.engine import Counters, Replica
from phasetop.collectors.readings.records import replace
from phasetop.collectors.transport.exposition import Scrape

_FIRST_TOKENS = f"{metrics.FRONTEND_HISTOGRAMS['ttft'][0]}_count"


class Frontend:
    """For one run of the server."""

    def __init__(self) -> None:
        # A reply that is not streamed is first flushed at its 50th token, and its TTFT is taken only then.
        self.has_late_first_tokens = False
        self._unstreamed_at_first: float | None = None
        self._client_errors = self._aborted = self._departures_as_errors = 0.0

    def added_to(self, replica: Replica, scrape: Scrape, is_live: bool) -> Replica:
        """`replica` is the first, which carries the figures of the whole server."""
        histograms = {name: scrape.histogram(*names) for name, names in metrics.FRONTEND_HISTOGRAMS.items()}
        unstreamed = scrape.total(_FIRST_TOKENS, is_streaming="false") or 0.0
        if self._unstreamed_at_first is None:
            self._unstreamed_at_first = unstreamed
        self.has_late_first_tokens = unstreamed > self._unstreamed_at_first
        counters = _with_first_tokens(replica.counters, scrape) if is_live else _of_ended_requests(scrape)
        return replace(
            replica,
            counters=self._with_outcomes(counters, scrape),
            latencies=replace(replica.latencies, **histograms),
        )

    def _with_outcomes(self, counters: Counters, scrape: Scrape) -> Counters:
        finished, aborted = scrape.total(metrics.FINISHED), scrape.total(metrics.ABORTED)
        replies = replies_of(scrape, metrics.REPLIES, "endpoint", "status_code")
        if replies is None:
            return replace(counters, ended_requests=finished, abandoned_requests=aborted)
        aborted = aborted or 0.0
        self._match_departures(replies.client_errors, aborted)
        failed = replies.errors - self._departures_as_errors
        # A stream's reply is counted 2 s after its end, and one request may finish several prompts.
        ended = max(replies.total, (finished or 0.0) + failed, failed + aborted)
        received = [count for labels, count in scrape.series(metrics.RECEIVED) if generates(labels, "endpoint")]
        return replace(
            counters,
            ended_requests=min(ended, sum(received)) if received else ended,
            failed_requests=failed,
            abandoned_requests=aborted,
        )

    def _match_departures(self, client_errors: float, aborted: float) -> None:
        """A client that leaves before any reply is also given HTTP 400, at the same moment. That is no failure."""
        if client_errors >= self._client_errors and aborted >= self._aborted:
            self._departures_as_errors += min(client_errors - self._client_errors, aborted - self._aborted)
        else:  # the counters started again
            self._departures_as_errors = min(client_errors, aborted)
        self._client_errors, self._aborted = client_errors, aborted


def _with_first_tokens(counters: Counters, scrape: Scrape) -> Counters:
    """Prefill makes each request's first token, and the scheduler counts only those of decode."""
    first_tokens = scrape.total(_FIRST_TOKENS) or 0.0
    generated, turns = counters.generated_tokens, counters.sequence_steps
    return replace(
        counters,
        generated_tokens=None if generated is None else generated + first_tokens,
        sequence_steps=None if turns is None else turns + first_tokens,
    )


def _of_ended_requests(scrape: Scrape) -> Counters:
    cached = scrape.total(metrics.CACHED)
    return Counters(
        generated_tokens=scrape.total(metrics.GENERATED),
        prompt_tokens_computed=less(scrape.total(metrics.PROMPT), cached),
        prompt_tokens_cached=cached,
    )
