"""`OnlineRCA` in a group, where its statistics merge exactly."""

from collections.abc import Hashable, Sequence

import numpy as np

from streamdml.base.model.summary import ModelSummary, Round
from streamdml.base.model.weights import bounded_weights
from streamdml.base.storage import key_from_json, key_to_json
from streamdml.base.validation.values import Floats
from streamdml.compiled.layout import Column, Scalar
from streamdml.compiled.rca import HEADER, RESTARTED, TOUCHED, WEIGHT, Pool
from streamdml.online.embedding.rca import RCAEmbedding
from streamdml.online.group.merger import AveragingMerger

_Part = tuple[float, Floats, float]  # of a chunklet: its weight, its mean, and one point's weight


class RCAMerger(AveragingMerger):
    """The merger of `OnlineRCA`. Its summary has its sums, in place of a map to average."""

    embedding: RCAEmbedding

    def summarize_map(self, summary: ModelSummary) -> None:
        embedding = self.embedding
        # A class goes by its label, as its code differs from learner to learner.
        names = [
            ("label", *self.core.head.decoded(np.array([name]))) if isinstance(name, int) else name
            for name in embedding.chunklets.names
        ]
        chunklets = np.vstack([embedding.overall, embedding.chunklets.table()])
        ages = embedding.scalars[Scalar.CLOCK] - chunklets[:, TOUCHED]
        summary.values["chunklets"] = list(map(key_to_json, names))
        summary.values["freedom"] = float(embedding.pool[Pool.FREEDOM])
        summary.arrays["scatters"] = embedding.folded(embedding.ridge_roots())[0]
        summary.arrays["means"] = chunklets[:, HEADER:]
        summary.arrays["members"] = chunklets[:, WEIGHT] * embedding.pool[Pool.KEEP] ** ages
        if embedding.pool[Pool.SERVES_INIT] == RESTARTED:
            summary.arrays["served"] = embedding.exact_components().copy()

    def merge_maps(self, summaries: Sequence[ModelSummary]) -> None:
        """Merge the scatters exactly, and solve for the map.

        `S = Σ Sᵢ + Σ n (m - m̄)(m - m̄)ᵀ`, where the second sum is over the parts of the chunklets
        that several partitions have.
        """
        embedding = self.embedding
        self.pool_features(summaries, exact=True)
        # After a rollback the sums are few, so that map stands until they outweigh it.
        for summary in [each for each in summaries if "served" in each.arrays][:1]:
            served = summary.aligned("served", self.schema.features)
            embedding.restart(
                np.pad(served, [(0, len(embedding.components) - len(served)), (0, 0)])
            )
        chunklets, width = self._parts(summaries), self.schema.features.width
        between_all = _between(chunklets.pop(None, []), width)
        shared = [parts for parts in chunklets.values() if len(parts) > 1]
        between = [_between(parts, width) for parts in shared]

        scatters = [summary.aligned("scatters", self.schema.features) for summary in summaries]
        rows = [np.vstack([*(each[0] for each in scatters), *between])]
        if len(embedding.scatters) > 1:
            rows.append(np.vstack([*(each[1] for each in scatters), between_all]))
        longest = max(map(len, rows))
        # Each part lost a degree of freedom to its mean, and the whole loses just one.
        regained = sum(usual for parts in shared for _, _, usual in parts[1:])
        embedding.pool[Pool.FREEDOM] = (
            sum(summary.values["freedom"] for summary in summaries) + regained
        )
        embedding.refresh_from(
            np.array([np.pad(part, [(0, longest - len(part)), (0, 0)]) for part in rows])
        )

    def adopt_maps(self, round: Round) -> None:
        """Adopt nothing, as the group's sums must count each point once."""

    def _parts(self, summaries: Sequence[ModelSummary]) -> dict[Hashable, list[_Part]]:
        """Return each chunklet's parts, by its name. The name None stands for all points."""
        features, center = self.schema.features, self.embedding.columns[Column.CENTER]
        chunklets: dict[Hashable, list[_Part]] = {}
        for summary in summaries:
            means = summary.aligned("means", features, np.nan)
            means = np.where(np.isnan(means), center, means)
            weights = summary.arrays["weights"]
            usual = float(bounded_weights(weights).mean()) if len(weights) else 1.0
            names = [None, *map(key_from_json, summary.values["chunklets"])]
            for name, members, mean in zip(names, summary.arrays["members"], means, strict=True):
                if members:
                    chunklets.setdefault(name, []).append((members, mean, min(usual, members)))
        return chunklets


def _between(parts: list[_Part], width: int) -> Floats:
    """Return rows R such that `RᵀR` is the scatter between the parts' means."""
    if not parts:
        return np.empty((0, width))
    members, means, _ = map(np.array, zip(*parts, strict=True))
    offsets = means - means[0]
    rows: Floats = np.sqrt(members)[:, None] * (offsets - members @ offsets / members.sum())
    return rows
