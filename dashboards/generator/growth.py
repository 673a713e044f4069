"""How much a counter grew, in PromQL, for rules and panels alike."""

import textwrap

from taskglass_metrics.labels import SERVICE_LABELS

SINCE = "taskglass_counting_since_timestamp_seconds"
PROCESS = ", ".join([*SERVICE_LABELS, "instance", "pid", "supervisor"])
_FIRST_SCRAPE = 300  # The most seconds from a process's start to its first sample.


def growth(series: str, window: str, seconds: str | int, indent: int = 0) -> str:
    """`increase(series[window])`, with the first value of each series that began in the window.

    A series began if it was not there at the window's start, or its process has restarted since.
    All of its value is then growth, provided that its process has samples from before it, or is
    young. Otherwise it is only Prometheus that sees it for the first time, or again.
    A reset that shows is left to increase(), which counts the value after it.
    """
    text = f"""
        last_over_time({series}[{window}])
          unless (
            {series} offset {window}
            unless on ({PROCESS})
              changes({SINCE}[{window}]) > 0
          )
          unless resets({series}[{window}]) > 0
          and count_over_time({series}[{window}])
            < on ({PROCESS}) group_left ()
            max by ({PROCESS}) (
              count_over_time({SINCE}[{window}])
              + (time() - last_over_time({SINCE}[{window}]) < bool {seconds} + {_FIRST_SCRAPE})
            )
        or increase({series}[{window}])"""
    return textwrap.indent(textwrap.dedent(text), " " * (indent + 2)) + "\n" + " " * indent
