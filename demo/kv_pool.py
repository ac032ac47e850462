"""The paged KV cache. A block that no request holds keeps its contents until it is needed: that is the prefix cache."""

from collections import OrderedDict

from phasetop.demo.request import Request
from phasetop.demo.settings import BLOCK_TOKENS


class KvPool:
    def __init__(self, tokens: int, prefix_caching: bool) -> None:
        self.size = tokens // BLOCK_TOKENS
        self._prefix_caching = prefix_caching
        self._free = OrderedDict.fromkeys(range(self.size))  # the next to be overwritten first
        self._holders = [0] * self.size
        self._block_by_hash: dict[int, int] = {}
        self._hash_by_block: dict[int, int] = {}

    @property
    def occupancy(self) -> float:
        return 1 - len(self._free) / self.size

    def admit(self, request: Request) -> bool:
        """Give a request its cached prefix, if the rest of its prompt would fit as well."""
        hits = self._cached_prefix(request)
        shared = sum(self._holders[block] > 0 for block in hits)
        if _blocks_for(request.length) - shared > len(self._free):
            return False
        for block in hits:
            self._free.pop(block, None)
            self._holders[block] += 1
        request.blocks = hits
        request.computed_tokens = len(hits) * BLOCK_TOKENS
        return True

    def grow(self, request: Request, new_tokens: int) -> bool:
        """Make room for the tokens that a request computes next, if there is any."""
        end = request.computed_tokens + new_tokens
        needed = _blocks_for(end) - len(request.blocks)
        if needed > len(self._free):
            return False
        for _ in range(needed):
            block, _ = self._free.popitem(last=False)
            if block in self._hash_by_block:
                del self._block_by_hash[self._hash_by_block.pop(block)]
            self._holders[block] = 1
            request.blocks.append(block)
        return True

    def fill(self, request: Request, new_tokens: int) -> None:
        """Count tokens as computed, and offer the blocks that they complete to later requests."""
        first = request.computed_tokens // BLOCK_TOKENS
        request.computed_tokens += new_tokens
        if not self._prefix_caching:
            return
        for index in range(first, request.computed_tokens // BLOCK_TOKENS):
            block_hash, block = request.block_hashes[index], request.blocks[index]
            if block_hash not in self._block_by_hash:
                self._block_by_hash[block_hash] = block
                self._hash_by_block[block] = block_hash

    def release(self, request: Request) -> None:
        # The tail goes first, since it is of no use without the blocks before it.
        for block in reversed(request.blocks):
            self._holders[block] -= 1
            if not self._holders[block]:
                self._free[block] = None
        request.blocks = []
        request.computed_tokens = 0

    def _cached_prefix(self, request: Request) -> list[int]:
        hits = []
        # The last token is always computed: the next one is sampled from it.
        for block_hash in request.block_hashes[: (request.length - 1) // BLOCK_TOKENS]:
            if block_hash not in self._block_by_hash:
                break
            hits.append(self._block_by_hash[block_hash])
        return hits


def _blocks_for(tokens: int) -> int:
    return -(-tokens // BLOCK_TOKENS)
