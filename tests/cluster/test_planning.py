import pytest
from hypothesis import given
from hypothesis import strategies as st

from cluster.backlog import Backlog, Problem, Task
from cluster.phases import group_by_models
from cluster.placement import Node, Placement
from solver import UserError
from solver.specs import Checkpoint, Experiment, ModelSpec
from solver.strategies import ChainOfThought

HEAD = Node("head", 0, 0)


def test_one_replica_per_gpu_or_else_per_node():
    gpus = Placement().slots([HEAD, Node("a", 8, 1), Node("b", 32, 4)], 1000)
    assert [slot.gpus for slot in gpus] == [1] * 5
    cpus = Placement().slots([HEAD, Node("a", 8, 0), Node("b", 4, 0)], 1000)
    assert [(slot.node_id, slot.threads) for slot in cpus] == [("a", 8), ("b", 4)]


@pytest.mark.parametrize(("problems", "replicas"), [(10, 1), (200, 4), (5000, 8)])
def test_an_autoscaler_is_asked_for_what_the_work_is_worth(problems, replicas):
    nodes = [HEAD, *[Node(None, 8, 1)] * 8]
    Placement().check(nodes)
    assert len(Placement().slots(nodes, problems)) == replicas


def test_a_pair_on_two_gpus_needs_them_on_one_node():
    with pytest.raises(UserError, match="never be scheduled"):
        Placement(gpus_per_replica=2, split=True).check([Node("a", 8, 1), Node("b", 8, 1)])


@given(st.lists(st.integers(1, 16), min_size=1, max_size=4), st.integers(1, 40))
def test_any_number_of_cpu_replicas_fits(sizes, replicas):
    slots = Placement(replicas).slots([Node("id", size, 0) for size in sizes], 1000)
    assert len(slots) == replicas
    assert sum(size // slots[0].cpus for size in sizes) >= replicas


def test_a_sweep_is_grouped_so_that_each_model_loads_once():
    def experiment(*names):
        specs = [ModelSpec(Checkpoint(name)) for name in names]
        return Experiment("".join(names), "", "", ChainOfThought(), *specs)

    groups = group_by_models([experiment(*names) for names in ("a", "b", "aa", "be", "ae")])
    assert [[each.name for each in group] for group in groups] == [["aa", "a"], ["ae"], ["be", "b"]]


@given(st.integers(1, 300), st.integers(1, 256), st.data())
def test_only_the_experiment_that_kills_replicas_gets_the_blame(problems, room, data):
    poison = (str(data.draw(st.integers(0, problems - 1))), "b")
    backlog = Backlog(Task(Problem(str(n), ""), ("a", "b", "c")) for n in range(problems))
    solved, blamed, deaths = [], [], 0

    def keys(tasks):
        return [(task.problem.id, name) for task in tasks for name in task.experiments]

    while batch := backlog.take([], room):
        if poison in keys(batch):
            deaths += 1
            blamed += keys(backlog.put_back(batch))
        else:
            solved += keys(batch)
    assert blamed == [poison]
    assert len(solved) == len(set(solved)) == 3 * problems - 1
    assert deaths <= 8
