"""Cooperative kernels have no data race, checked by interpreting them as a block of threads."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import product

import numpy as np
import pytest

from drive_il import Camera, side_view
from drive_il.kernels import language
from drive_il.kernels.kernel import Kernel


def interpret_block(function, item_count, arguments, threads):
    """Run the (column, row) `threads` one at a time, in their order, from barrier to barrier."""
    state, turns = threading.local(), [threading.Semaphore(not i) for i in range(len(threads))]

    def synchronize():
        turns[(state.index + 1) % len(turns)].release()
        assert turns[state.index].acquire(timeout=60)

    implementations = {
        language.get_thread_column: lambda: threads[state.index][0],
        language.get_thread_row: lambda: threads[state.index][1],
        language.get_block_columns: lambda: max(threads)[0] + 1,
        language.get_block_rows: lambda: max(threads)[1] + 1,
        language.synchronize_block: synchronize,
    }

    @cache
    def convert(callee):
        return implementations.get(callee) or language.bind_callees(callee, convert)

    def run_thread(index):
        state.index = index
        assert turns[index].acquire(timeout=60)
        try:
            for item in range(item_count):
                convert(function)(item, 0, arguments)
                synchronize()
        finally:
            turns[(index + 1) % len(turns)].release()

    with ThreadPoolExecutor(len(threads)) as pool:
        list(pool.map(run_thread, range(len(threads))))


def add_field_attributes(value):
    """Give the elements of record arrays the attributes that they have in a kernel."""
    if isinstance(value, tuple):
        items = map(add_field_attributes, value)
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    return value.view(np.recarray) if isinstance(value, np.ndarray) and value.dtype.names else value


@pytest.fixture
def record_launch(monkeypatch):
    """Return the function, item count and initial arguments of the launch that `call` makes."""

    def record(call):
        launches = []
        with monkeypatch.context() as patch:
            patch.setattr(Kernel, "launch", lambda *arguments: launches.append(arguments))
            call()
        ((kernel, _, item_count, arguments, _),) = launches
        return kernel.function, item_count, arguments

    return record


def interpret_in_both_orders(function, item_count, arguments, output_index):
    threads, outputs = list(product(range(3), range(2))), []
    for order in (threads, threads[::-1]):
        copied = add_field_attributes(copy.deepcopy(arguments))
        interpret_block(function, item_count, copied, order)
        outputs.append(copied[output_index])
    return outputs


def test_frame_kernel_draws_the_same_frames_with_a_block(make_fleet, record_launch):
    conditions = dict.fromkeys(["rain", "shadows", "barriers", "trees"], 1) | {"night": 0}
    overrides = {"sim.suite": "hard", "sim.conditions": conditions}
    fleet = make_fleet(2, overrides | {"camera": {"width": 30, "height": 18}})
    forward, backward = interpret_in_both_orders(*record_launch(fleet.render_frames), -1)
    assert np.array_equal(forward, backward)
    assert np.abs(forward - fleet.render_frames().flatten(2).numpy().astype(int)).mean() < 0.05


@pytest.mark.filterwarnings("ignore:overflow")
def test_warp_kernel_writes_the_same_views_with_a_block(record_launch):
    camera = Camera(width=17, height=16)
    frames = np.random.default_rng(0).integers(256, size=(2, 16, 17, 3), dtype=np.uint8)
    warp = partial(side_view, frames, camera, [0.5, 0], [0.1, 0])
    forward, backward = interpret_in_both_orders(*record_launch(warp), 1)
    assert np.array_equal(forward, backward)
    assert np.abs(forward.ravel() - warp().ravel().astype(int)).mean() < 0.05
