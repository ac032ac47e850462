"""What to call a target of Prometheus, and the words by which a user can pick it."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.prometheus.api import Labels

# As the Prometheus Operator, and the example configs old and new, relabel them.
POD_LABELS = ("pod", "kubernetes_pod_name", "pod_name")
_NAMESPACE_LABELS = ("namespace", "kubernetes_namespace")
_LONGEST_NAME = 80


def pod_of(labels: Labels) -> str:
    return _first(labels, POD_LABELS)


def own_names(labels: Labels) -> set[str]:
    """The words that pick this target alone, or nearly."""
    instance, pod = labels.get("instance", ""), pod_of(labels)
    return {instance, f"{instance}/{labels.get('job', '')}", pod, f"{_first(labels, _NAMESPACE_LABELS)}/{pod}"}


def answers_to(labels: Labels, words: Collection[str]) -> bool:
    """Every target answers to no words."""
    names = own_names(labels) | {labels.get("job", ""), _first(labels, _NAMESPACE_LABELS)}
    return not words or not names.isdisjoint(words)


def names_of(new: Sequence[Labels], every: Sequence[Labels], taken: set[str]) -> list[tuple[str, str]]:
    """For each new target: the shortest name that no other has, and its instance, with its job if that is needed."""
    uses = Counter(name for labels in every for name in set(_candidates(labels)))
    named = []
    for labels in new:
        *short, longest = candidates = _candidates(labels)
        numbered = (f"{longest}#{count}" for count in itertools.count(2))
        choices: Iterator[str] = itertools.chain((each for each in short if uses[each] == 1), [longest], numbered)
        name = next(each for each in choices if each not in taken)
        taken.add(name)
        instance, with_job = _places(labels)
        is_shared = uses[candidates[-2]] > 1
        named.append((name, with_job if is_shared else instance))
    return named


def _candidates(labels: Labels) -> list[str]:
    """From the shortest name to the most exact. The last two end in the instance, without and with the job."""
    pod, namespace = pod_of(labels), _first(labels, _NAMESPACE_LABELS)
    if not pod:
        return _places(labels)
    short = [pod, f"{namespace}/{pod}"] if namespace else [pod]
    return [plain_text(name, 2 * _LONGEST_NAME) for name in (*short, *(f"{pod}/{each}" for each in _places(labels)))]


def _places(labels: Labels) -> list[str]:
    instance = labels.get("instance", "")
    return [plain_text(text, _LONGEST_NAME) for text in (instance, f"{instance}/{labels.get('job', '')}")]


def _first(labels: Labels, names: Sequence[str]) -> str:
    return next((labels[name] for name in names if labels.get(name)), "")
