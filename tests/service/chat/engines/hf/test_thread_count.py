import sys

import pytest

from antiphon.chat.engines.hf.backends.cpu.thread_count import CpuLoad, ThreadCount, read_cpu_load


class Machine:
    """Eight cores, of which the engine may take six."""

    def __init__(self):
        self.now = self.foreign = 0.0
        self.count = ThreadCount(6, lambda: CpuLoad(8, self.foreign), lambda: self.now)

    def wait(self, seconds, foreign_cores):
        self.now += seconds
        self.foreign += seconds * foreign_cores

    def steps(self, number, foreign_cores, seconds=0.02):
        for _ in range(number):
            threads = self.count.before_step()
            self.wait(seconds, foreign_cores)
            self.count.after_step()
        return threads


def test_threads_follow_the_cores_that_others_leave():
    machine = Machine()
    assert [machine.steps(25, foreign) for foreign in (0, 2.3, 5, 8, 0)] == [6, 6, 3, 1, 6]


def test_one_slow_step_is_enough_to_give_way():
    assert Machine().steps(2, foreign_cores=7, seconds=1) == 1


def test_load_while_the_engine_was_idle_does_not_count():
    machine = Machine()
    machine.steps(5, 0)
    machine.wait(3, foreign_cores=8)
    assert machine.steps(1, 0) == machine.steps(15, 0) == 6


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells")
def test_the_real_load_can_be_read():
    assert read_cpu_load().cores >= 1
