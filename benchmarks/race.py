"""Times contenders in turns, so that a change in the machine's mood falls on all alike."""

import gc
import time
import timeit

TURN_SECONDS = 0.004


def race(contenders, rounds, settle=0, turn=TURN_SECONDS):
    """The best time of one call, in seconds, for each name. It includes dropping the result.

    `settle` is a pause after each turn, so that its idle threads do not spin through the next.
    """
    timers = {name: timeit.Timer(call) for name, call in contenders.items()}
    calls = {}
    for name, timer in timers.items():
        timer.timeit(1)
        once = min(timer.repeat(2, 1))
        calls[name] = max(1, int(turn / (once if once > 1e-4 else min(timer.repeat(2, 10)) / 10)))
    best = dict.fromkeys(timers, float("inf"))
    for round_ in range(rounds):
        for name, timer in timers.items():
            if round_ >= 3 and best[name] > 4 * best.get("strideway", 0) > 0.01:
                continue  # far behind, and slow to time
            best[name] = min(best[name], timer.timeit(calls[name]) / calls[name])
            gc.collect(0)  # JAX lets go of what it borrowed at a collection
            time.sleep(settle)
    return best


def print_table(header, rows):
    lines = [header, *rows]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    for line in (header, ["-" * width for width in widths], *rows):
        print("| " + " | ".join(map(str.ljust, line, widths)) + " |")
    print(flush=True)
