"""How often the rule of `compare` is wrong, in the benchmark's simulated worlds."""

import pytest

from benchmarks.compare import WORLDS, outcomes


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Pass or fail, 25 seeds", "Temperature 0, 40 seeds"])
def test_equal_sides_are_seldom_worse_and_a_loss_is_seldom_equivalent(name):
    world = WORLDS[name]
    assert outcomes(world, 150, 0)[0]["worse"] <= 0.05
    assert outcomes(world, 150, world.tolerance)[0]["equivalent"] <= 0.05
    assert outcomes(world, 50, 4 * world.tolerance)[0]["worse"] >= 0.9
