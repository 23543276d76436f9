"""`enable()` and `disable()` as decorators."""

import asyncio
import inspect
import threading

import pytest
import torch

import softlight as sl
from softlight.torch import disable, enable, is_enabled


@pytest.fixture(autouse=True, params=[False, True], ids=["was off", "was on"])
def outside(request):
    """The state around the test, which the test must leave as it is."""
    with enable() if request.param else disable():
        yield request.param
        assert is_enabled() == request.param


@pytest.fixture
def flip(outside):
    return disable if outside else enable


def test_a_function_runs_on_softlight(outside):
    @enable()
    def weights(x, *, dim):
        """Its own words."""
        return torch.softmax(x, dim)

    assert is_enabled() == outside
    assert (weights.__name__, weights.__doc__) == ("weights", "Its own words.")
    sl.torch.stats(reset=True)
    assert weights(torch.zeros(2), dim=0).tolist() == [0.5, 0.5]
    assert sl.torch.stats()["softmax"] == {"softlight": 1, "pytorch": 0}


def test_recursion_and_exceptions(flip, outside):
    seen = []

    @flip()
    def descend(depth):
        try:
            return descend(depth - 1) if depth else 1 / 0
        finally:
            seen.append(is_enabled())

    with pytest.raises(ZeroDivisionError):
        descend(2)
    assert seen == [not outside] * 3


def test_decorators_stack_and_can_be_kept(flip, outside):
    @enable()
    @disable()
    def innermost_wins():
        return is_enabled()

    assert not innermost_wins()
    kept = flip()
    first = kept(is_enabled)
    with flip():
        second = kept(is_enabled)
        assert is_enabled() != outside
    assert first() == second() != outside


@pytest.mark.parametrize("wrong", [3, torch.nn.Softmax])
def test_only_a_function_can_be_decorated(flip, wrong):
    with pytest.raises(TypeError, match="must be a function"):
        flip()(wrong)


def test_a_generator_has_its_state_only_while_it_runs(flip, outside):
    seen = []

    @flip()
    def echo():
        try:
            sent = yield is_enabled()
            yield sent, is_enabled()
        except KeyError:
            return is_enabled()
        finally:
            seen.append(is_enabled())

    assert inspect.isgeneratorfunction(echo)
    thrown, closed = echo(), echo()
    assert next(thrown) == next(closed) != outside == is_enabled()
    assert thrown.send(7) == (7, not outside)
    with pytest.raises(StopIteration) as end:
        thrown.throw(KeyError())
    closed.close()
    assert [end.value.value, *seen] == [not outside] * 3


def test_coroutines_do_not_see_each_others_state(flip, outside):
    async def watch():
        before = is_enabled()
        await asyncio.sleep(0)
        return before, is_enabled()

    @flip()
    async def stream():
        yield await watch()
        yield await watch()

    async def collect():
        return [(*each, is_enabled()) async for each in stream()]

    async def main():
        return await asyncio.gather(flip()(watch)(), watch(), collect())

    assert inspect.iscoroutinefunction(flip()(watch))
    inside = not outside
    assert asyncio.run(main()) == [(inside,) * 2, (outside,) * 2, [(inside, inside, outside)] * 2]


def test_calls_that_overlap_in_two_threads(flip, outside):
    entered, may_leave, seen = threading.Event(), threading.Event(), []

    @flip()
    def later():
        entered.set()
        may_leave.wait(60)
        seen.append(is_enabled())

    @flip()
    def earlier():
        thread.start()
        entered.wait(60)

    thread = threading.Thread(target=later)
    earlier()
    may_leave.set()
    thread.join()
    assert seen == [not outside]
