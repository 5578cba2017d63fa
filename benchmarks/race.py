"""Times contenders in turns, so that a change in the machine's mood falls on all alike."""

import gc
import timeit

TURN_SECONDS = 0.004


def race(contenders, rounds):
    """The best time of one call, in seconds, for each name. It includes dropping the result."""
    timers = {name: timeit.Timer(call) for name, call in contenders.items()}
    calls = {}
    for name, timer in timers.items():
        timer.timeit(1)
        once = timer.timeit(1)
        calls[name] = max(1, int(TURN_SECONDS / (once if once > 1e-4 else timer.timeit(20) / 20)))
    best = dict.fromkeys(timers, float("inf"))
    for _ in range(rounds):
        for name, timer in timers.items():
            if best[name] < float("inf") and best[name] > 4 * min(best.values()) > 0.02:
                continue  # far behind, and slow to time
            best[name] = min(best[name], timer.timeit(calls[name]) / calls[name])
            gc.collect(0)  # JAX lets go of what it borrowed at a collection
    return best
