"""The block follows its work into threads, pools and processes, and nowhere else."""

import asyncio
import multiprocessing
import queue
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest
import torch
from block_support import Noise, is_exact, report

import exact_ops
from exact_ops import NotReproducibleError, reproducible
from support import assert_all_same, assert_same_bits, each, ordinary

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def in_thread(function):
    """Its result or its exception."""
    outcome = []

    def run():
        try:
            outcome.append(function())
        except Exception as error:
            outcome.append(error)

    (thread := threading.Thread(target=run)).start()
    thread.join()
    return outcome[0]


def test_a_thread_has_the_block_and_its_settings():
    with reproducible():
        assert in_thread(lambda: in_thread(is_exact)) is True
        assert (
            type(in_thread(lambda: torch.special.bessel_j0(torch.ones(1)))) is NotReproducibleError
        )
    with reproducible(trusted=["aten::special_bessel_j0"]):
        assert in_thread(lambda: torch.special.bessel_j0(torch.zeros(1))) == 1
    assert in_thread(is_exact) is False


def test_a_thread_keeps_the_block_that_it_outlives_and_an_older_one_has_none():
    class Worker(threading.Thread):
        def run(self):
            go.wait()
            self.answer = is_exact()

    go, older, own = threading.Event(), Worker(), Worker()
    older.start()
    with reproducible():
        own.start()
    with reproducible():
        go.set()
        older.join()
    own.join()
    assert (older.answer, own.answer) == (False, True)


def test_a_graph_that_a_thread_made_needs_a_block():
    x = ordinary([9]).requires_grad_()
    with reproducible():
        y = in_thread(lambda: x.exp().sum())
    with pytest.raises(NotReproducibleError, match="has ended"):
        y.backward()


@reproducible()
def test_gradients_do_not_depend_on_which_worker_ran_a_task():
    def gradient(run_each):
        x = ordinary([999]).requires_grad_()
        shared = x.exp()
        losses = run_each(lambda k: (shared * ordinary([999], seed=k)).sin().sum(), range(9))
        return torch.autograd.grad(torch.stack([*losses]).sum(), x)[0]

    with ThreadPoolExecutor(3) as pool:
        for _ in range(10):
            assert_same_bits(gradient(pool.map), gradient(map))


FORK = multiprocessing.get_context("fork")
POOLS = {
    "ThreadPoolExecutor": lambda **options: ThreadPoolExecutor(1, **options),
    "ProcessPoolExecutor": lambda **options: ProcessPoolExecutor(1, FORK, **options),
    "ThreadPool": lambda **options: ThreadPool(1, **options),
    "Pool": lambda **options: FORK.Pool(1, **options),
}


def answers_of(pool):
    if hasattr(pool, "submit"):
        return {pool.submit(is_exact).result(), *pool.map(is_exact, [0])}
    lazy = (is_exact() for _ in range(2))
    maps = pool.map(is_exact, [0]), pool.starmap(is_exact, [()]), pool.imap(is_exact, [0])
    return {
        pool.apply(is_exact),
        *(x for own in maps for x in own),
        *pool.imap_unordered(bool, lazy),
    }


@each("is_made_inside", [False, True])
@each("kind", POOLS)
def test_a_pools_task_is_in_the_block_of_whoever_gave_it(kind, is_made_inside):
    pool = reproducible()(POOLS[kind])() if is_made_inside else POOLS[kind]()
    with pool:
        for is_inside in (is_made_inside, not is_made_inside, is_made_inside):
            ask = reproducible()(answers_of) if is_inside else answers_of
            assert ask(pool) == {is_inside}


@each("kind", POOLS)
def test_a_pools_initializer_and_callbacks_are_in_the_block(kind):
    answers = FORK.SimpleQueue()
    with reproducible(), POOLS[kind](initializer=report, initargs=[answers]) as pool:
        if hasattr(pool, "submit"):
            pool.submit(int).add_done_callback(lambda _: report(answers))
        else:
            pool.apply_async(int, callback=lambda _: report(answers))
        assert [answers.get(), answers.get()] == [True, True]


def test_asyncio_hands_the_block_to_its_threads():
    async def main():
        with reproducible():
            inside = await asyncio.to_thread(is_exact)
        return inside, await asyncio.to_thread(is_exact)

    assert asyncio.run(main()) == (True, False)


@each("method", ["fork", "spawn", "forkserver"])
def test_a_data_loader_gives_the_same_data_however_it_starts(method):
    with reproducible():
        torch.manual_seed(0)
        loader = torch.utils.data.DataLoader(Noise(), num_workers=1, multiprocessing_context=method)
        noise, answers = zip(*loader)
    assert all(answers)
    assert exact_ops.digest(noise)[:16] == "bd76bf74470950d2"  # as 272c664 gave under fork


def draw():
    return torch.rand(3)


def by_join():
    return [draw(), in_thread(draw), draw(), in_thread(draw)]


def by_futures():
    with ThreadPoolExecutor(3) as pool:
        return [draw(), pool.submit(draw).result(), pool.submit(draw).result(), draw()]


def by_a_pools_results():
    with ThreadPool(3) as pool:
        return [draw(), pool.apply(draw), pool.apply(draw), draw()]


def by_one_worker():
    with ThreadPoolExecutor(1) as pool:
        return [future.result() for future in [pool.submit(draw) for _ in range(4)]]


def by_queues():
    asked, given = queue.Queue(), queue.Queue()
    threading.Thread(target=lambda: [given.put(asked.get()()) for _ in range(2)]).start()
    return [x for _ in range(2) for x in (draw(), asked.put(draw) or given.get(timeout=9))]


@pytest.mark.parametrize("way", [by_join, by_futures, by_a_pools_results, by_one_worker, by_queues])
def test_threads_that_take_turns_draw_the_numbers_of_one_thread(way):
    with reproducible():
        torch.manual_seed(0)
        wanted = [draw() for _ in range(4)]
        torch.manual_seed(0)
        assert_all_same(way(), wanted)


def test_starting_a_thread_changes_no_random_number():
    with reproducible():
        state = torch.get_rng_state()
        in_thread(int)
        assert_same_bits(torch.get_rng_state(), state)


def racing(first, second):
    """Each draws once, and nothing orders them."""
    barrier = threading.Barrier(2)

    def run(function):
        barrier.wait()
        return function()

    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(run, function) for function in (first, second)]
    return [future.exception() for future in futures if future.exception()]


@reproducible()
def test_threads_that_race_for_a_generator_raise_until_it_is_seeded():
    for _ in range(20):
        torch.manual_seed(0)
        (error,) = racing(draw, draw)
        assert type(error) is NotReproducibleError
        with pytest.raises(NotReproducibleError, match="threads race"):
            draw()
    torch.manual_seed(0)
    assert racing(draw, lambda: torch.rand(3, generator=torch.Generator())) == []


@reproducible()
def test_threads_may_seed_a_generator_under_a_lock():
    lock = threading.Lock()

    def seeded():
        with lock:
            torch.manual_seed(0)
            draw()

    assert racing(seeded, seeded) == []
