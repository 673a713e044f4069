"""The report's filter by labels."""

from support import eventually
from support.labels import failures
from support.status import fail, get, hang, report, serving
from taskglass import TaskSpec
from taskglass_status._activity import Activity
from taskglass_status._failures import MAX_SCOPES
from taskglass_status._filter import Filter


def test_labels_narrow_every_list():
    with serving() as (sup, server):
        for team in ("mail", "billing"):
            sup.submit(hang, slot=team, labels={"team": team, "a=b": "&"})
        sup.add(TaskSpec.once(hang, name="unlabeled"))
        for team, tenant in [("billing", 1), ("billing", 2), ("mail", 3)]:
            sup.add(fail, labels={"team": team, "tenant": tenant}).wait()
        eventually(lambda: report(server)["attempts"]["failed"] == 3)
        billing = report(server, **{"label.team": "billing"})
        both = report(server, **{"label.team": "mail", "label.a=b": "&"})
        assert get(f"{server.url}/status.json?label.=a").status == 400
        sup.request_shutdown()
    assert [task["labels"] for task in billing["tasks"]] == [{"team": "billing", "a=b": "&"}]
    assert [slot["slot"] for slot in billing["slots"]] == ["billing"]
    names = {each["name"]: each["task"] and each["task"]["slot"] for each in billing["names"]}
    assert names == {"fail": None, "hang": "billing"}
    [failure] = billing["failures"]  # Although the latest of its group is another team's.
    assert (failure["count"], failure["event"]["labels"]["tenant"]) == (2, "2")
    assert ([task["slot"] for task in both["tasks"]], both["failures"]) == (["mail"], [])


def test_a_flood_of_values_leaves_only_the_last_few():
    activity = Activity()
    activity.record(failures(10_000))

    def of_tenant(number):
        return activity.failures(Filter(labels=frozenset({("tenant", str(number))})))

    assert of_tenant(9_999 - MAX_SCOPES) == ([], False)
    [group] = of_tenant(10_000 - MAX_SCOPES).groups
    assert (group["count"], group["complete"]) == (1, False)
    [group] = activity.failures(Filter()).groups
    assert (group["count"], group["complete"]) == (10_000, True)
