"""From the embeddings of short excerpts to who speaks in each. No model, thread or socket.

Average linkage finds too many groups on purpose. Groups are then merged while they are about as
alike as the excerpts within each are, and a Viterbi pass gives each excerpt its speaker. Since
that measure is a ratio, one threshold serves clean and noisy recordings, and different models.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import squareform

Vectors = NDArray[np.float32]  # [excerpts or groups, width]
Numbers = NDArray[np.float32]  # [excerpts or groups]
Labels = NDArray[np.intp]  # [excerpts], each a group's number, with none left out

_NOISE_SECONDS = 1.0  # an embedding of this much speech is half voice and half noise
_SHORTEST_GROUPED_SECONDS = 0.9
_GROUP_SIMILARITY = 0.7
_BLOCK = 1000  # the most that are linked at once, which takes memory with their square
_USUAL_COHESION, _USUAL_COHESION_WEIGHT = 0.7, 0.5  # stands in where a group has few excerpts
_SMALL_GROUP_ALLOWANCE = 0.2  # added to its likeness to others, over its weight
_SHORT_RECORDING_WEIGHT = 40  # about two minutes. A longer one has more laughs and coughs.
_SHARPNESS = 10
_ROUNDS = 3
_KNOWN_VOICE_ALLOWANCE = 0.15  # a reference clip may be from another room and day


@dataclass(frozen=True)
class Voiceprints:
    """Embeddings, scaled so that the dot product of two does not depend on their lengths."""

    vectors: Vectors
    weights: Numbers  # the share of each that is voice

    @classmethod
    def of(cls, embeddings: Vectors, seconds: Numbers) -> Self:
        # A model that ends in a ReLU gives every voice the same offset.
        centred = embeddings - embeddings.mean(axis=1, keepdims=True)
        weights = seconds / (seconds + _NOISE_SECONDS)
        norms = np.maximum(np.linalg.norm(centred, axis=1), 1e-20) * np.sqrt(weights)
        return cls(centred / norms[:, None], weights)


class _Groups:
    """Sums over each group's excerpts, which add up when groups merge."""

    def __init__(self, prints: Voiceprints, labels: Labels) -> None:
        weighted = prints.vectors * prints.weights[:, None]
        self.sums = _totals(weighted, labels)
        # The weights, their squares, and what each excerpt's product with itself adds to a sum's.
        own = [prints.weights, prints.weights**2, (weighted**2).sum(axis=1)]
        self.moments = _totals(np.stack(own, axis=1), labels)

    @property
    def weights(self) -> Numbers:
        return self.moments[:, 0]

    @property
    def voices(self) -> Vectors:
        """Their means, scaled so that two groups of one voice have a dot product near 1."""
        weights, squares, own = self.moments.T
        products = (self.sums**2).sum(axis=1) - own + _USUAL_COHESION * _USUAL_COHESION_WEIGHT
        cohesion = np.maximum(products / (weights**2 - squares + _USUAL_COHESION_WEIGHT), 0.05)
        voices: Vectors = self.sums / (weights * np.sqrt(cohesion))[:, None]
        return voices


def find_speakers(
    prints: Voiceprints, change_costs: Numbers, count: int | None, threshold: float
) -> Labels:
    """`change_costs` are those of a new speaker at each excerpt, as negative log odds."""
    least = _SHORTEST_GROUPED_SECONDS / (_SHORTEST_GROUPED_SECONDS + _NOISE_SECONDS)
    is_long = prints.weights >= least
    if is_long.sum() < max(count or 0, 2):
        is_long[:] = True
    long = Voiceprints(prints.vectors[is_long], prints.weights[is_long])
    groups = _Groups(long, _link(long.vectors, count or 1))
    for _ in range(_ROUNDS):
        _merge(groups, count, threshold)
        scores = _scores(prints, groups)
        labels = _best_path(scores, change_costs)
        if count:
            _give_each_a_turn(labels, scores)
        labels = np.unique(labels, return_inverse=True)[1]
        groups = _Groups(prints, labels)
    return labels


def match_known(
    prints: Voiceprints, labels: Labels, known: Voiceprints, owners: Labels, threshold: float
) -> dict[int, int]:
    """Which known speaker each label is, if any. `owners` says whose each of `known` is."""
    likeness = _Groups(prints, labels).voices @ _Groups(known, owners).voices.T
    gains = np.maximum(likeness - threshold + _KNOWN_VOICE_ALLOWANCE, 0)
    pairs = zip(*linear_sum_assignment(gains, maximize=True), strict=True)
    return {int(label): int(owner) for label, owner in pairs if gains[label, owner]}


def _totals(rows: Vectors, labels: Labels) -> Vectors:
    totals = np.zeros((labels.max() + 1, rows.shape[1]), np.float32)
    np.add.at(totals, labels, rows)
    return totals


def _link(vectors: Vectors, fewest: int) -> Labels:
    """Average linkage. The mean of a group stands for it exactly, so blocks are linked apart."""
    if len(vectors) > _BLOCK:
        parts: list[Labels] = []
        for block in np.array_split(vectors, -(-len(vectors) // _BLOCK)):
            parts.append(_link(block, fewest) + (parts[-1].max() + 1 if parts else 0))
        labels = np.concatenate(parts)
        means = (_totals(vectors, labels) / np.bincount(labels)[:, None]).astype(np.float32)
        return _link(means, fewest)[labels]
    if len(vectors) <= fewest:
        return np.arange(len(vectors))
    similarity = vectors @ vectors.T
    top = similarity.max()
    tree = linkage(squareform(top - similarity, checks=False), "average")
    apart = 1 + int((tree[:, 2] > top - _GROUP_SIMILARITY).sum())
    groups = min(max(apart, fewest), _BLOCK // 4)
    tree[:, 2] = np.arange(len(tree))  # so that ties do not give fewer groups
    return np.asarray(fcluster(tree, groups, "maxclust") - 1, np.intp)


def _merge(groups: _Groups, count: int | None, threshold: float) -> None:
    """The less that a group holds, the more it must differ from the others to stay apart."""
    length = max(1, groups.weights.sum() / _SHORT_RECORDING_WEIGHT)
    allowance = _SMALL_GROUP_ALLOWANCE * length**0.5
    while len(groups.sums) > (count or 1):
        voices, weights = groups.voices, groups.weights
        likeness = voices @ voices.T + allowance / np.minimum.outer(weights, weights)
        np.fill_diagonal(likeness, -np.inf)
        kept, gone = divmod(int(likeness.argmax()), len(likeness))
        if not count and likeness[kept, gone] < threshold:
            return
        groups.sums[kept] += groups.sums[gone]
        groups.moments[kept] += groups.moments[gone]
        groups.sums = np.delete(groups.sums, gone, axis=0)
        groups.moments = np.delete(groups.moments, gone, axis=0)


def _scores(prints: Voiceprints, groups: _Groups) -> Vectors:
    """[excerpts, groups], on the scale of log-likelihoods."""
    norms = np.maximum(np.linalg.norm(groups.sums, axis=1, keepdims=True), 1e-20)
    scores: Vectors = prints.vectors @ (groups.sums / norms).T
    return _SHARPNESS * prints.weights[:, None] * scores


def _best_path(scores: Vectors, change_costs: Numbers) -> Labels:
    totals = np.zeros(scores.shape[1])
    leaders = np.zeros(len(scores), np.intp)
    stayed = np.zeros(scores.shape, bool)
    for step, cost in enumerate(change_costs):
        leaders[step], changed = totals.argmax(), totals.max() - cost
        stayed[step] = totals >= changed
        totals = np.maximum(totals, changed) + scores[step]
    path, label = np.zeros(len(scores), np.intp), totals.argmax()
    for step in reversed(range(len(scores))):
        path[step] = label
        label = label if stayed[step, label] else leaders[step]
    return path


def _give_each_a_turn(labels: Labels, scores: Vectors) -> None:
    """A stated number of speakers is kept to: each gets the excerpt that costs least."""
    for group in np.setdiff1d(np.arange(scores.shape[1]), labels):
        losses = scores[np.arange(len(labels)), labels] - scores[:, group]
        labels[np.where(np.bincount(labels)[labels] > 1, losses, np.inf).argmin()] = group
