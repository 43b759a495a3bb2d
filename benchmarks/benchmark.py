"""What the runner and the page know of a benchmark."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from matplotlib.axes import Axes
from pandas import DataFrame

from benchmarks.measures import Table


@dataclass(frozen=True)
class Benchmark:
    """`measure` yields a table from the data's folder. Its docstring is a title, then the method.

    `remark` and `plot` get the table's figures, as `page.figures` reads them.
    """

    measure: Callable[[Path], Table]
    seconds: int  # Roughly, so that the longest can start first.
    is_timed: bool
    remark: Callable[[DataFrame], str] | None = None
    plot: Callable[[DataFrame, Axes], object] | None = None

    @property
    def name(self) -> str:
        return self.measure.__name__

    @property
    def title(self) -> str:
        return inspect.getdoc(self.measure).partition("\n\n")[0].removesuffix(".")

    @property
    def method(self) -> str:
        return inspect.getdoc(self.measure).partition("\n\n")[2]
