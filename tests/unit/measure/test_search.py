"""The tuner's search, on made-up speeds."""

import itertools
import random
from contextlib import contextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.cpuserve.llm.plugins.module_utils._base.errors import OperatorError
from ansible_collections.cpuserve.llm.plugins.module_utils._load.meter import OutOfTime
from ansible_collections.cpuserve.llm.plugins.module_utils._load.search import key_of, search

AXES = [[{"dtype": "float32"}], [{"replicas": 2}, {"front_end_cores": 1}], [{"enforce_eager": True}]]
EVERY = [{k: v for part in choice for k, v in part.items()} for choice in itertools.product(*([{}, *a] for a in AXES))]


def speed(factors, settings):
    product = 100
    for name in settings:
        product *= factors.get(name, 1)
    return product


def run(factors, jitter=lambda _settings: 1, plannable=EVERY):
    @contextmanager
    def start(settings):
        for name in settings:
            if isinstance(factors.get(name), Exception):
                raise factors[name]
        yield lambda: speed(factors, settings) * jitter(settings)

    return search(AXES, set(map(key_of, plannable)), start)


def test_gains_add_up_and_a_clear_loser_gets_one_load():
    best, trials = run({"dtype": 2, "replicas": 1.2, "front_end_cores": 1.1, "enforce_eager": 0.5})
    assert best.settings == {"dtype": "float32", "replicas": 2}
    assert [(trial.verdict, len(trial.scores)) for trial in trials[-2:]] == [("slower", 3), ("slower", 1)]


def test_a_gain_within_the_noise_is_not_kept():
    assert run({"dtype": 1.04})[0].settings == {}


def test_a_close_call_is_repeated_until_it_is_clear():
    swings = itertools.cycle([0.9, 1.1])
    best, trials = run({"dtype": 1.13}, lambda settings: next(swings) if settings == {"dtype": "float32"} else 1)
    assert (len(trials[1].scores), trials[1].verdict, best.settings["dtype"]) == (6, "faster", "float32")


def test_a_trial_that_fails_loses_and_the_search_goes_on():
    best, trials = run({"dtype": OperatorError("out of memory."), "enforce_eager": 2})
    assert (trials[1].verdict, best.settings) == ("failed: out of memory.", {"enforce_eager": True})


def test_the_planners_own_choice_must_run():
    def broken(_settings):
        raise OperatorError("it died")

    with pytest.raises(OperatorError, match="it died"):
        run({}, broken)


def test_the_best_so_far_stands_when_the_time_runs_out():
    best, trials = run({"dtype": 2, "replicas": OutOfTime()})
    assert (best.settings, trials[-1].verdict, len(trials)) == ({"dtype": "float32"}, "out of time", 3)


def test_what_could_not_be_planned_is_not_tried():
    assert len(run({}, plannable=[{}, {"replicas": 2}])[1]) == 2


@given(st.lists(st.floats(0.3, 3), min_size=4, max_size=4), st.integers(0, 999))
def test_it_lands_near_the_best_of_the_grid_and_never_under_the_start(gains, seed):
    factors, chance = (
        dict(zip(("dtype", "replicas", "front_end_cores", "enforce_eager"), gains, strict=True)),
        random.Random(seed),
    )
    best, trials = run(factors, lambda _settings: chance.uniform(0.99, 1.01))
    assert len(trials) == 5
    assert speed(factors, best.settings) >= max(100, max(speed(factors, settings) for settings in EVERY) / 1.07**3)
