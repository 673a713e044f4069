"""Builds promtool rule tests from the lives of processes. Times are in minutes."""

import json

from support.dashboards import RULE_FILE
from support.prometheus import promtool

DAY = 1_440
_EVER = 'group by (alertname, task, app) (present_over_time(ALERTS{alertstate="firing"}[30d]))'


class Timeline:
    """The series that Prometheus would hold, with a sample and an evaluation every `step`."""

    def __init__(self, minutes, step=1):
        self.minutes = minutes
        self.step = step
        self._series = {}
        self._checks = []

    def process(self, instance, start=0, end=None, *, pushed=False, seen=None, **labels):
        """A healthy process, seen from a step after its start. Returns a way to add series.

        That takes a value, or a function of the minute that gives `None` while there is none.
        A process that pushes leaves no stale markers. `seen` limits the minutes with samples.
        """
        shared = {"job": "shop", "instance": instance, "supervisor": "default"} | labels

        def series(name, value, **own):
            pairs = ", ".join(f"{k}={json.dumps(v)}" for k, v in sorted((shared | own).items()))
            values = self._series.setdefault(f"taskglass_{name}{{{pairs}}}", {})
            present = False
            for at in range(0, self.minutes + 1, self.step):
                alive = start < at <= (self.minutes if end is None else end)
                alive = alive and (seen is None or at in seen)
                now = (value(at) if callable(value) else value) if alive else None
                if now is not None:
                    values[at] = now
                elif present and not pushed:
                    values.setdefault(at, "stale")
                present = now is not None

        series("health", lambda at: int(at != end), status="ok")
        series("health", lambda at: int(at == end and not pushed), status="down")
        series("start_timestamp_seconds", start * 60)
        series("counting_since_timestamp_seconds", start * 60)
        return series

    def expect(self, expression, at, samples):
        """Check that a query gives these (labels, value) pairs."""
        wanted = [{"labels": labels, "value": value} for labels, value in samples]
        self._checks.append({"expr": expression, "eval_time": f"{at}m", "exp_samples": wanted})

    def fired(self, *alerts, by=None):
        """Check that these, and no others, have ever fired: names, or (name, labels) pairs."""
        samples = []
        for alert in alerts:
            name, labels = (alert, {}) if isinstance(alert, str) else alert
            pairs = "".join(f', {key}="{value}"' for key, value in labels.items())
            samples.append((f'{{alertname="Taskglass{name}"{pairs}}}', 1))
        self.expect(_EVER, self.minutes if by is None else by, samples)

    def check(self, folder, rules=RULE_FILE):
        """Run promtool."""
        times = range(0, self.minutes + 1, self.step)
        series = [
            {"series": name, "values": " ".join(str(values.get(at, "_")) for at in times)}
            for name, values in self._series.items()
        ]
        step = f"{self.step}m"
        case = {"interval": step, "input_series": series, "promql_expr_test": self._checks}
        test = {"rule_files": [str(rules)], "evaluation_interval": step, "tests": [case]}
        assert self._checks
        (folder / "case.yml").write_text(json.dumps(test))
        promtool("test", "rules", folder / "case.yml")
