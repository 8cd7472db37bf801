"""Joining neighbouring steps, where their kernels can run them all in one call."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass
from itertools import groupby

from qlab.records import Joinable, Run
from qlab.runtime.schedule import Schedule
from qlab.runtime.step import Step
from qlab.support.frozen import Array


@dataclass(frozen=True)
class Stretch:
    """Steps that follow each other, each with the tensors that it reads last.

    If they are joined, `run` takes the stacks of their `inputs` and gives those of their `outputs`.
    `read_last` are those of the inputs that no later step needs.
    """

    steps: tuple[tuple[Step, tuple[str, ...]], ...]
    run: Run | None = None
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    read_last: tuple[str, ...] = ()

    def run_as_one(self, stacks: dict[str, Array]) -> bool:
        """Add the outputs to `stacks`, and tell whether that worked. If not, run the steps."""
        results = self.run and self.run(*[stacks[name] for name in self.inputs])
        if results is None:
            return False
        for name, stack in zip(self.outputs, results, strict=True):
            stack.flags.writeable = False
            stacks[name] = stack
        return True


def find_stretches(schedule: Schedule, kept: Collection[str]) -> list[Stretch]:
    """Cut a schedule's later steps into stretches. The `kept` tensors are among their outputs."""
    joinables = {step: _joinable(step, schedule.constant) for step, _ in schedule.later_steps}
    is_kept = frozenset(kept).__contains__

    def kind(pair: tuple[Step, tuple[str, ...]]) -> Hashable:
        # What all samples share must not be computed for each one.
        step, joinable = pair[0], joinables[pair[0]]
        return joinable and (joinable.join, schedule.per_sample.isdisjoint(step.node.outputs))

    stretches = []
    for _, group in groupby(schedule.later_steps, kind):
        steps = tuple(group)
        parts = [joinable for step, _ in steps if (joinable := joinables[step])]
        if not parts:
            stretches.append(Stretch(steps))
            continue
        written = dict.fromkeys(name for step, _ in steps for name in step.node.outputs)
        done_with = {name for _, read_last in steps for name in read_last}
        inputs = tuple(dict.fromkeys(n for part in parts for n in part.reads if n not in written))
        outputs = tuple(name for name in written if is_kept(name) or name not in done_with)
        run = parts[0].join([each.part for each in parts], inputs, outputs)
        stretches.append(Stretch(steps, run, inputs, outputs, tuple(done_with - set(written))))
    return stretches


def _joinable(step: Step, constant: Collection[str]) -> Joinable | None:
    """Give a step's way to be joined, unless its plan depends on values that may change."""
    run = step.choice and step.choice.plan.run
    if not isinstance(run, Joinable) or step.widens:
        return None
    others = set(step.node.present_inputs) - set(run.reads)
    return run if all(name in constant for name in others) else None
