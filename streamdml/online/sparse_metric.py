"""The learner for sparse rows, such as TF-IDF."""

from streamdml.base import limits
from streamdml.base.metric import Metric, require_metric
from streamdml.base.model.events import Forget, Labeled, Pair, Triplet
from streamdml.base.model.protocol import Traits
from streamdml.base.validation.options import require_whole
from streamdml.compiled.sparse import Total
from streamdml.online.classifier import Classifier
from streamdml.online.core import Core
from streamdml.online.distance.sparse import SparseDistance
from streamdml.online.embedding.sparse import SparseEmbedding
from streamdml.online.format import FORMAT
from streamdml.online.head.classes import ClassHead
from streamdml.online.index.sparse import SparseIndex
from streamdml.online.options import Options, memory_size
from streamdml.online.schema import witnesses
from streamdml.online.schema.vocabulary import Vocabulary


class SparseMetric(Classifier):
    """A k-nearest-neighbours classifier and pair learner for rows in which an absent feature is 0.

    It learns a vector for each feature name, such as a word, and compares rows by the cosine of
    their weighted sums. The exact cosine of the rows also has a say, which is large at first. A
    point is a dict, a vector or a row of a SciPy sparse matrix, and costs by its non-zeros.

    Parameters
    ----------
    n_neighbors, window_size, memory_size, seed
        As for `OnlineITML`.
    n_components
        The length of each name's vector.
    init
        A sparse `Metric` to start from, with as many components.
    learning_rate
        The length of a step. With 0 it votes by the exact cosine alone.

    Examples
    --------
    >>> from river import feature_extraction
    >>> model = feature_extraction.TFIDF() | SparseMetric(seed=0)
    >>> model.learn_one("my card has not arrived", "delivery")
    >>> model.learn_one("the machine kept my cash", "cash machine")
    >>> model.predict_one("has a card arrived")
    'delivery'

    """

    __module__ = "streamdml"
    traits = Traits(FORMAT, {Labeled, Pair, Triplet, Forget}, takes_sparse_rows=True)
    _learns_from = "labels, triplets, and similar or dissimilar pairs"

    learning_rate: float

    def __init__(
        self,
        n_neighbors: int | str = "auto",
        *,
        window_size: int = 1000,
        memory_size: int | None = None,
        n_components: int = 128,
        init: Metric | None = None,
        learning_rate: float = 1.0,
        seed: int | None = None,
    ) -> None:
        super().__init__(
            n_neighbors=n_neighbors,
            window_size=window_size,
            memory_size=memory_size,
            n_components=n_components,
            init=init,
            learning_rate=learning_rate,
            seed=seed,
        )

    @staticmethod
    def _assemble(options: Options) -> Core:
        require_whole("n_components", rank := options.n_components, 1)
        limits.require_within(rank, limits.MOST_COMPONENTS, "components")
        require_metric(options.init, sparse=True)
        vocabulary, sizes = Vocabulary(rank), (options.window_size, memory_size(options))
        index = SparseIndex(vocabulary, rank, *sizes, options.n_neighbors != "auto")
        embedding = SparseEmbedding(vocabulary, index, options.learning_rate, options.seed)
        if options.init is not None:
            embedding.restart(start := vocabulary.read_metric(options.init, 0))
            vocabulary.witness_row(start[0], witnesses.LASTING, witnesses.MOST)
            embedding.totals[Total.STEPS] = options.init.events
        head = ClassHead(index, options.n_neighbors)
        return Core(
            vocabulary, embedding, index, head, SparseDistance(vocabulary, embedding, index)
        )
