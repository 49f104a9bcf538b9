"""Progress bars, on standard error so that standard output carries results only."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn


@contextmanager
def show_progress(
    title: str, total: float | None, is_visible: bool = True
) -> Iterator[Callable[..., None]]:
    """Show a bar, and yield `advance(amount, status="")`. A `total` of None is indeterminate."""
    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), "{task.fields[status]}"
    console = Console(stderr=True, quiet=not is_visible)
    with Progress(
        "{task.description:<26}",
        *columns,
        console=console,
        redirect_stdout=False,
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task(title, total=total, status="")

        def advance(amount: float, status: str = "") -> None:
            bar.advance(task, amount)
            if status:
                bar.update(task, status=status)

        yield advance
