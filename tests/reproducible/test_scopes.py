"""Blocks that overlap, or are interrupted, hold for the right code and leave nothing behind."""

import asyncio
import contextvars
import signal
import sys
import threading

import pytest
import torch
from block_support import is_exact, thread_state

import exact_ops
from exact_ops import NotReproducibleError, reproducible
from support import each


@pytest.fixture(autouse=True)
def _leaves_no_state():
    before = thread_state()
    yield
    assert thread_state() == before


def steps(**settings):
    with reproducible(**settings):
        yield is_exact()
        yield is_exact()


def test_generators_may_leave_their_blocks_in_any_order():
    first, second = steps(), steps(strict=False)
    assert [next(first), next(second), *first, next(second)] == [True] * 4
    with pytest.warns(RuntimeWarning, match="bessel_j0"):
        torch.special.bessel_j0(torch.ones(1))
    second.close()
    assert not is_exact()


def test_a_decorated_generator_is_in_the_block_only_while_it_runs():
    @reproducible()
    def answers():
        yield from (is_exact() for _ in range(2))

    assert [(inside, is_exact()) for inside in answers()] == [(True, False)] * 2


def test_a_generator_that_changes_threads_raises():
    answers = steps()
    (thread := threading.Thread(target=next, args=[answers])).start()
    thread.join()
    with pytest.raises(NotReproducibleError, match="entered in one thread"):
        list(answers)


def test_one_object_serves_several_threads_at_once():
    block, barrier, answers = reproducible(), threading.Barrier(2), []

    def run():
        with block:
            barrier.wait()
            answers.append(is_exact())
        answers.append(not is_exact())

    (thread := threading.Thread(target=run)).start()
    run()
    thread.join()
    assert answers == [True] * 4


def test_a_block_outside_any_task_holds_for_every_context():
    with reproducible():
        assert contextvars.Context().run(is_exact)


async def after(turns):
    for _ in range(turns):
        await asyncio.sleep(0)
    return is_exact()


def test_tasks_that_overlap_each_have_their_own_block():
    async def strict():
        with reproducible():
            await after(3)
            with pytest.raises(NotReproducibleError):
                torch.special.bessel_j0(torch.ones(1))
            return is_exact()

    async def plain():
        await after(2)
        with torch.autocast("cpu", torch.bfloat16):  # whose list for the CPU lacks exp
            assert torch.ones(1).bfloat16().exp().dtype is torch.bfloat16
        with exact_ops.mode():
            assert (3 / torch.tensor(7.0)).item() == torch.tensor(3 / 7).item()
        return is_exact()

    async def main():
        return await asyncio.gather(strict(), reproducible(strict=False)(after)(6), plain())

    assert asyncio.run(main()) == [True, True, False]


def test_a_task_keeps_the_block_that_it_was_created_in():
    async def parent():
        await after(1)
        return [asyncio.create_task(after(3))]

    async def main():
        with reproducible():
            child = asyncio.create_task(parent())
        (grandchild,) = await child
        return await after(1), await grandchild

    assert asyncio.run(main()) == (False, True)


def test_a_cancelled_task_leaves_its_block():
    async def main():
        task = asyncio.create_task(reproducible()(asyncio.sleep)(99))
        await after(1)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())


def test_an_async_generator_cannot_be_decorated():
    async def items():
        yield

    with pytest.raises(TypeError, match="async generator"):
        reproducible()(items)


def work(x):
    (3 / x).var().backward()
    exact_ops.digest(torch.nn.functional.linear(x, x))


@each("is_caught_inside", [False, True])
def test_interrupts_leave_the_block_whole_or_off(is_caught_inside):
    def interrupted(delay):
        signal.setitimer(signal.ITIMER_REAL, delay)
        while True:
            work(x)

    x, before = torch.ones(4, 4, requires_grad=True), thread_state()
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for k in range(400):
            with reproducible() if is_caught_inside else pytest.raises(KeyboardInterrupt):
                with pytest.raises(KeyboardInterrupt) if is_caught_inside else reproducible():
                    interrupted(0.0001 + k * 7e-6)
                assert is_exact()
            assert thread_state() == before
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        torch.set_grad_enabled(True)  # torch's own context managers can be interrupted too


def test_an_interrupt_after_any_call_of_entering_or_leaving_leaves_no_state():
    """Python raises it as a function starts, or after a built-in returns."""

    def interrupt(frame, event, _):
        nonlocal countdown
        # No Python code can guard its own first instruction.
        is_unguarded = event == "call" and frame.f_code.co_name == "__exit__"
        if event in ("call", "c_return") and not is_unguarded:
            countdown -= 1
            if not countdown:
                raise KeyboardInterrupt

    with reproducible():
        pass
    before, place = thread_state(), 0
    while True:
        countdown = place = place + 1
        try:
            sys.setprofile(interrupt)
            with reproducible():
                pass
            sys.setprofile(None)
            break
        except KeyboardInterrupt:
            assert thread_state() == before, place
    assert place > 30
