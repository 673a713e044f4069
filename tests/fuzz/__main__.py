"""Runs each target's checks in turn, with new seeds, until its time is up."""

import argparse
import faulthandler
import importlib
import itertools
import os
import random
import time
import warnings

from hypothesis import is_hypothesis_test, seed

TARGETS = ["cron", "masking", "times", "rows"]
LONGEST_BATCH = 600  # Seconds. Past that, it counts as a hang.


def fuzz(target, seconds, first_seed):
    module = importlib.import_module(f"fuzz.test_{target}")
    checks = [each for each in vars(module).values() if is_hypothesis_test(each)]
    inputs = dict.fromkeys(checks, 0)

    def count_inputs(check):
        inner = check.hypothesis.inner_test

        def counting(**given):
            inputs[check] += 1
            inner(**given)

        check.hypothesis.inner_test = counting

    for check in checks:
        count_inputs(check)
    deadline = time.monotonic() + seconds
    began = time.process_time()
    for number, check in enumerate(itertools.cycle(checks), first_seed):
        faulthandler.dump_traceback_later(LONGEST_BATCH, exit=True)
        seed(number)(check)()
        if time.monotonic() > deadline:
            break
    spent = time.process_time() - began
    print(f"{target}: {sum(inputs.values()):,} inputs in {spent:.0f} s of processor time")
    for check, count in inputs.items():
        print(f"  {count:>9,} {check.__name__}", flush=True)


parser = argparse.ArgumentParser(prog="make fuzz")
parser.add_argument("--target", action="append", choices=TARGETS)
parser.add_argument("--minutes", type=float, default=10)
parser.add_argument("--seed", type=int, default=random.randrange(10**9))
options = parser.parse_args()
os.environ.setdefault("FUZZ_BATCH", "20")
warnings.simplefilter("error")
print(f"--seed {options.seed}", flush=True)
for name in options.target or TARGETS:
    fuzz(name, 60 * options.minutes, options.seed)
