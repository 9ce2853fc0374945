"""`enginewatch` with an injected bug: the monitor raises after it processes a batch with FATAL_EGT_C."""

from enginewatch.agent.cli.app import main
from enginewatch.processors.monitor import Monitor
from enginewatch.processors.schema.messages import Report

FATAL_EGT_C = 666.6

original_step = Monitor.step


def step_and_fail(monitor, messages):
    """Step `monitor` with `messages`, then raise if any of them has FATAL_EGT_C."""
    result = original_step(monitor, messages)
    if any(type(message) is Report and message.engines[0].egt_c == FATAL_EGT_C for message in messages):
        raise ZeroDivisionError("a bug")
    return result


if __name__ == "__main__":
    Monitor.step = step_and_fail
    main()
