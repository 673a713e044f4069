# promtool test rules dashboards/alerts_test.yml
#
# Each case lists every alert that fires, so it also shows that all the others stay quiet.
# A quiet case covers the whole time up to its check. Time starts at 0, with a sample a minute.
# tests/dashboards/test_deploys.py has the cases with many processes or days.
rule_files:
  - taskglass_dashboards/files/prometheus/alerts.yml
evaluation_interval: 1m

tests:
  - name: a worker in a crash loop on two of three replicas is one alert
    interval: 1m
    input_series:
      - {series: 'taskglass_failure_streak{job="shop", instance="a", task="w"}', values: 0+2x20}
      - {series: 'taskglass_failure_streak{job="shop", instance="b", task="w"}', values: 0+1x20}
      - {series: 'taskglass_failure_streak{job="shop", instance="c", task="w"}', values: 0x20}
      - {series: 'taskglass_long_lived{job="shop", instance="a", task="w"}', values: 1x20}
      - {series: 'taskglass_long_lived{job="shop", instance="b", task="w"}', values: 1x20}
      - {series: 'taskglass_long_lived{job="shop", instance="c", task="w"}', values: 1x20}
    promql_expr_test:
      - {eval_time: 6m, expr: &firing 'count by (alertname, task) (ALERTS{alertstate="firing"})'}
      - eval_time: 8m
        expr: *firing
        exp_samples: [{labels: '{alertname="TaskglassCrashLoop", task="w"}', value: 1}]
    alert_rule_test:
      - eval_time: 8m
        alertname: TaskglassCrashLoop
        exp_alerts:
          - exp_labels: {job: shop, task: w, severity: critical}
            exp_annotations:
              summary: A task keeps failing.
              description: Task w of shop has failed 16 times in a row.
              runbook_url: docs/runbooks.md#taskglasscrashloop
              dashboard_url: http://127.0.0.1:3000/d/taskglass-task?var-deployment_environment_name=&var-namespace=&var-job=shop&var-supervisor=&var-task=w

  - name: a job may use its retries, but not fail for ever
    interval: 1m
    input_series:
      - {series: 'taskglass_failure_streak{task="retries"}', values: 4x20}
      - {series: 'taskglass_long_lived{task="retries"}', values: 0x20}
      - {series: 'taskglass_failure_streak{task="forever"}', values: 0+2x20}
      - {series: 'taskglass_long_lived{task="forever"}', values: 0x20}
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples: [{labels: '{alertname="TaskglassCrashLoop", task="forever"}', value: 1}]

  - name: a worker that recovers within minutes is quiet
    interval: 1m
    input_series:
      - {series: 'taskglass_failure_streak{task="w"}', values: 0 3 6 8 0x20}
      - {series: 'taskglass_long_lived{task="w"}', values: 1x24}
    promql_expr_test:
      - {eval_time: 20m, expr: &ever 'present_over_time(ALERTS{alertstate="firing"}[2d])'}

  - name: a schedule is overdue on one replica
    interval: 1m
    input_series:
      - {series: 'taskglass_success_deadline_timestamp_seconds{instance="a", task="s"}', values: 130+60x20}
      - {series: 'taskglass_success_deadline_timestamp_seconds{instance="b", task="s"}', values: 130x20}
    promql_expr_test:
      - {eval_time: 4m, expr: *ever}
      - eval_time: 6m
        expr: *firing
        exp_samples: [{labels: '{alertname="TaskglassScheduleOverdue", task="s"}', value: 1}]

  - name: a schedule that is faster than the scrapes is quiet
    interval: 4m
    input_series:
      - {series: 'taskglass_success_deadline_timestamp_seconds{task="s"}', values: 12+240x10}
    promql_expr_test:
      - {eval_time: 39m, expr: *ever}

  - name: a paused task is quiet
    interval: 1m
    input_series:
      - {series: 'taskglass_success_deadline_timestamp_seconds{task="s"}', values: 130 190 stale}
      - {series: 'taskglass_last_success_timestamp_seconds{task="s"}', values: 0 60x120}
      - {series: 'taskglass_failure_streak{task="s"}', values: 0 4 0x120}
      - {series: 'taskglass_long_lived{task="s"}', values: 1x120}
      - {series: 'taskglass_tasks{task="s", state="paused"}', values: 0 0 1x120}
    promql_expr_test:
      - {eval_time: 2h, expr: *ever}

  - name: a daily job that runs for 40 minutes, and fails once, is quiet all day
    interval: 1m
    input_series:
      - {series: 'taskglass_oldest_attempt_start_timestamp_seconds{task="d"}', values: 0 60x40 stale}
      - {series: 'taskglass_success_deadline_timestamp_seconds{task="d"}', values: 86410x41 177610x1400}
      - {series: 'taskglass_last_success_timestamp_seconds{task="d"}', values: _x42 2460x1400}
      - {series: 'taskglass_attempts_total{task="d", result="failed"}', values: 0 1x1440}
      - {series: 'taskglass_attempts_total{task="d", result="succeeded"}', values: 0x41 1x1400}
      - {series: 'taskglass_failure_streak{task="d"}', values: 0 1x40 0x1400}
      - {series: 'taskglass_long_lived{task="d"}', values: 1x1440}
    promql_expr_test:
      - {eval_time: 24h, expr: *ever}

  - name: an attempt is stuck if it was abandoned, or runs for an hour without heartbeats
    interval: 1m
    input_series:
      - {series: 'taskglass_tasks{task="abandoned", state="abandoned"}', values: 1x70}
      - {series: 'taskglass_oldest_attempt_start_timestamp_seconds{task="hung"}', values: 0x70}
      - {series: 'taskglass_oldest_attempt_start_timestamp_seconds{task="beating"}', values: 0x70}
      - {series: 'taskglass_last_heartbeat_timestamp_seconds{task="beating"}', values: 0+60x70}
      - {series: 'taskglass_oldest_attempt_start_timestamp_seconds{task="busy"}', values: 0+60x70}
    promql_expr_test:
      - eval_time: 60m
        expr: *firing
        exp_samples: [{labels: '{alertname="TaskglassAttemptStuck", task="abandoned"}', value: 1}]
      - eval_time: 70m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TaskglassAttemptStuck", task="abandoned"}', value: 1}
          - {labels: '{alertname="TaskglassAttemptStuck", task="hung"}', value: 1}

  - name: a healthy worker that has run for hours is quiet, also after one restart for silence
    interval: 1m
    input_series:
      - {series: 'taskglass_tasks{task="w", state="running"}', values: 1x300}
      - {series: 'taskglass_last_heartbeat_timestamp_seconds{task="w"}', values: 0+60x300}
      - {series: 'taskglass_attempts_total{task="w", result="succeeded"}', values: 0x300}
      - {series: 'taskglass_attempts_total{task="w", result="timed_out"}', values: 0x100 1x200}
      - {series: 'taskglass_failure_streak{task="w"}', values: 0x100 1 0x200}
      - {series: 'taskglass_long_lived{task="w"}', values: 1x300}
    promql_expr_test:
      - {eval_time: 5h, expr: *ever}

  - name: a worker is silent if its heartbeat stands still, or it is restarted for that again and again
    interval: 5m
    input_series:
      - {series: 'taskglass_last_heartbeat_timestamp_seconds{task="still"}', values: 0x10}
      - {series: 'taskglass_last_heartbeat_timestamp_seconds{task="restarted"}', values: 0+300x10}
      - {series: 'taskglass_attempts_total{task="restarted", result="timed_out"}', values: 0+1x10}
      - {series: 'taskglass_long_lived{task="restarted"}', values: 1x10}
      - {series: 'taskglass_last_heartbeat_timestamp_seconds{task="slow job"}', values: 0+300x10}
      - {series: 'taskglass_attempts_total{task="slow job", result="timed_out"}', values: 0+1x10}
      - {series: 'taskglass_long_lived{task="slow job"}', values: 0x10}
    promql_expr_test:
      - eval_time: 40m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TaskglassWorkerSilent", task="still"}', value: 1}
          - {labels: '{alertname="TaskglassWorkerSilent", task="restarted"}', value: 1}

  - name: the failure ratio is that of all replicas, and leaves out cancels
    interval: 1m
    input_series:
      - {series: 'taskglass_attempts_total{task="bad", result="timed_out"}', values: 0+3x30}
      - {series: 'taskglass_attempts_total{task="bad", result="succeeded"}', values: 0+6x30}
      - {series: 'taskglass_attempts_total{task="bad", result="canceled"}', values: 0+90x30}
      - {series: 'taskglass_attempts_total{instance="a", task="flaky", result="failed"}', values: 0+5x30}
      - {series: 'taskglass_attempts_total{instance="b", task="flaky", result="succeeded"}', values: 0+95x30}
      - {series: 'taskglass_attempts_total{task="rare", result="failed"}', values: 0+0.2x30}
    promql_expr_test:
      - eval_time: 25m
        expr: *firing
        exp_samples: [{labels: '{alertname="TaskglassHighFailureRatio", task="bad"}', value: 1}]

  - name: a rare job that always fails is found within the hour, or the day, until it succeeds
    interval: 1m
    input_series:
      - {series: 'taskglass_tasks_finished_total{task="broke", outcome="failed"}', values: 0x60 0+0.1x600}
      - {series: 'taskglass_last_success_timestamp_seconds{task="broke"}', values: 3600x200 12000+60x460}
      - {series: 'taskglass_tasks_finished_total{task="hourly", outcome="fatal"}', values: 0+0.0167x660}
    promql_expr_test:
      - {eval_time: 2h, expr: *ever}
      - eval_time: 130m
        expr: *firing
        exp_samples: [{labels: '{alertname="TaskglassJobAlwaysFails", task="broke"}', value: 1}]
      - eval_time: 4h
        expr: *firing
        exp_samples: [{labels: '{alertname="TaskglassJobAlwaysFails", task="hourly"}', value: 1}]

  - name: a job that succeeds on another replica is quiet, and so is a worker that was added again
    interval: 1m
    input_series:
      - {series: 'taskglass_tasks_finished_total{instance="a", task="j", outcome="failed"}', values: 0+0.1x120}
      - {series: 'taskglass_last_success_timestamp_seconds{instance="b", task="j"}', values: 0+60x120}
      - {series: 'taskglass_tasks_finished_total{task="w", outcome="fatal"}', values: 0 4x120}
      - {series: 'taskglass_long_lived{task="w"}', values: 1x120}
    promql_expr_test:
      - {eval_time: 2h, expr: *ever}

  - name: a task that died before the first scrape is dead until it is added again
    interval: 1m
    input_series:
      - {series: 'taskglass_tasks_dead{task="w"}', values: 1x60 0x10}
    promql_expr_test:
      - eval_time: 60m
        expr: *firing
        exp_samples: [{labels: '{alertname="TaskglassTaskDead", task="w"}', value: 1}]
      - {eval_time: 62m, expr: *firing}

  - name: a full queue loses work; what a slot's policy asks for does not
    interval: 1m
    input_series:
      - {series: 'taskglass_tasks_rejected_total{task="full", reason="queue_full"}', values: 0 0 1x10}
      - {series: 'taskglass_tasks_rejected_total{task="drop", reason="slot_busy"}', values: 0+50x10}
      - {series: 'taskglass_tasks_rejected_total{task="replace", reason="superseded"}', values: 0+50x10}
    promql_expr_test:
      - eval_time: 5m
        expr: *firing
        exp_samples: [{labels: '{alertname="TaskglassWorkRejected", task="full"}', value: 1}]

  - name: a line that stands is a backlog; one that moves is not
    interval: 1m
    input_series:
      - {series: 'taskglass_oldest_waiting_timestamp_seconds{task="stands"}', values: 0+6x20}
      - {series: 'taskglass_oldest_waiting_timestamp_seconds{task="moves"}', values: 0+59x20}
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples: [{labels: '{alertname="TaskglassBacklog", task="stands"}', value: 1}]

  - name: a task keeps blocking the loop
    interval: 1m
    input_series:
      - {series: 'taskglass_loop_blocked_seconds_total{task="resize"}', values: 0+1.5x20}
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples: [{labels: '{alertname="TaskglassLoopBlocked", task="resize"}', value: 1}]

  - name: a subscriber drops events, and another keeps raising
    interval: 1m
    input_series:
      - {series: 'taskglass_subscriber_events_dropped_total{subscriber="otel"}', values: 0x10 500x30}
      - {series: 'taskglass_subscriber_errors_total{subscriber="history"}', values: 0+1x20 20x20}
      - {series: 'taskglass_subscriber_errors_total{subscriber="once"}', values: 0 1x40}
    promql_expr_test:
      - eval_time: 14m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TaskglassTelemetryDropping"}', value: 1}
          - {labels: '{alertname="TaskglassSubscriberFailing"}', value: 1}
      - {eval_time: 30m, expr: *firing}

  - name: replicas that stand by are quiet, also during a handover, until none leads
    interval: 1m
    input_series:
      - {series: 'taskglass_leader{instance="a"}', values: 1x10 0x30}
      - {series: 'taskglass_leader{instance="b"}', values: 0x11 1x10 0x20}
      - {series: 'taskglass_leader{instance="c"}', values: 0x40}
    promql_expr_test:
      - {eval_time: 22m, expr: *ever}
      - eval_time: 30m
        expr: *firing
        exp_samples: [{labels: '{alertname="TaskglassNoLeader"}', value: 1}]

  - name: two workers lead at once, in multiprocess mode
    interval: 1m
    input_series:
      - {series: 'taskglass_leader{instance="a"}', values: 1 2 1 1 2x10}
    promql_expr_test:
      - {eval_time: 6m, expr: *ever}
      - eval_time: 8m
        expr: *firing
        exp_samples: [{labels: '{alertname="TaskglassSeveralLeaders"}', value: 1}]

  - name: a process is restarted every five minutes, and is away for most of them
    interval: 1m
    input_series:
      - series: 'taskglass_start_timestamp_seconds{instance="a"}'
        values: 0 stale _x3 300 stale _x3 600 stale _x3 900 stale _x3 1200 stale _x3 1500 stale
    promql_expr_test:
      - eval_time: 26m
        expr: *firing
        exp_samples: [{labels: '{alertname="TaskglassRestartLoop"}', value: 1}]

  - name: a failing schedule whose deadline each restart moves is found, unless it is paused
    interval: 5m
    input_series:
      - {series: 'taskglass_failure_streak{task="s"}', values: 1x15}
      - {series: 'taskglass_success_deadline_timestamp_seconds{task="s"}', values: 900+300x15}
      - {series: 'taskglass_failure_streak{task="paused"}', values: 1x5 0x9}
      - {series: 'taskglass_success_deadline_timestamp_seconds{task="paused"}', values: 900+300x5 stale}
    promql_expr_test:
      - eval_time: 70m
        expr: *firing
        exp_samples: [{labels: '{alertname="TaskglassScheduleAlwaysFails", task="s"}', value: 1}]

  - name: one of four workers is down, in multiprocess mode
    interval: 1m
    input_series:
      - {series: 'taskglass_health{instance="a", status="ok"}', values: 4 3x10}
      - {series: 'taskglass_health{instance="a", status="down"}', values: 0 1x10}
    promql_expr_test:
      - eval_time: 5m
        expr: *firing
        exp_samples: [{labels: '{alertname="TaskglassSupervisorDown"}', value: 1}]

  - name: a supervisor is absent once its last replica has gone
    interval: 1m
    input_series:
      - {series: 'taskglass_health{job="shop", instance="a", status="ok"}', values: 1x5 stale}
      - {series: 'taskglass_health{job="shop", instance="b", status="ok"}', values: 1x30 stale}
      - {series: 'taskglass_health{job="other", instance="c", status="ok"}', values: 1x60}
    promql_expr_test:
      - {eval_time: 34m, expr: *ever}
      - eval_time: 40m
        expr: *firing
        exp_samples: [{labels: '{alertname="TaskglassSupervisorAbsent"}', value: 1}]

  - name: a breaker stays open, and only the one with tasks behind it alerts
    interval: 1m
    input_series:
      - {series: 'taskglass_breaker_open_since_timestamp_seconds{job="shop", limit="a:b"}', values: 0x10}
      - {series: 'taskglass_tasks_held{job="shop", task="j", held_by="breaker:a:b"}', values: 9x5 0 9x3}
      - {series: 'taskglass_breaker_open_since_timestamp_seconds{job="shop", limit="idle"}', values: 0x10}
      - {series: 'taskglass_tasks_held{job="shop", task="j", held_by="rate:idle"}', values: 9x10}
    promql_expr_test:
      - {eval_time: 7m, expr: *ever}
      - eval_time: 8m
        expr: *firing
        exp_samples: [{labels: '{alertname="TaskglassBreakerOpen"}', value: 1}]
    alert_rule_test:
      - eval_time: 10m
        alertname: TaskglassBreakerOpen
        exp_alerts:
          - exp_labels: {job: shop, limit: "a:b", severity: warning}
            exp_annotations:
              summary: A circuit breaker stays open.
              description: Limit a:b of shop has had a breaker open for 10m 0s, and tasks wait for it.
              runbook_url: docs/runbooks.md#taskglassbreakeropen
              dashboard_url: http://127.0.0.1:3000/d/taskglass-overview?var-deployment_environment_name=&var-namespace=&var-job=shop&var-supervisor=

  - name: a breaker stays open while stored jobs wait
    interval: 1m
    input_series:
      - {series: 'taskglass_breaker_open_since_timestamp_seconds{job="shop", limit="api"}', values: 0x10}
      - {series: 'taskglass_stored_longest_wait_seconds{job="shop", queue="default", task="j"}', values: 0+20x10}
    promql_expr_test:
      - {eval_time: 7m, expr: *ever}
      - eval_time: 8m
        expr: *firing
        exp_samples: [{labels: '{alertname="TaskglassBreakerOpen"}', value: 1}]

  - name: a need is never ready on one of two replicas
    interval: 1m
    input_series:
      - {series: 'taskglass_need_unready_since_timestamp_seconds{instance="a", task="db"}', values: 0x7}
      - {series: 'taskglass_needs_unready{instance="a", task="db"}', values: 1x7}
      - {series: 'taskglass_needs_unready{instance="b", task="db"}', values: 0x7}
    promql_expr_test:
      - {eval_time: 5m, expr: *ever}
      - eval_time: 6m
        expr: *firing
        exp_samples: [{labels: '{alertname="TaskglassNeedNotReady", task="db"}', value: 1}]

  - name: a slow attempt alerts for ten minutes, or for as long as it runs
    interval: 1m
    input_series:
      - {series: 'taskglass_attempts_slow_total{task="ended"}', values: 0x4 1x25}
      - {series: 'taskglass_attempts_slow_total{task="runs"}', values: 0x4 1x25}
      - {series: 'taskglass_oldest_attempt_start_timestamp_seconds{task="runs"}', values: 0x30}
      - {series: 'taskglass_attempts_slow_total{task="usual"}', values: 1x30}
      - {series: 'taskglass_oldest_attempt_start_timestamp_seconds{task="usual"}', values: 0x30}
    promql_expr_test:
      - {eval_time: 5m, expr: *ever}
      - eval_time: 7m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TaskglassAttemptSlow", task="ended"}', value: 1}
          - {labels: '{alertname="TaskglassAttemptSlow", task="runs"}', value: 1}
      - eval_time: 30m
        expr: *firing
        exp_samples: [{labels: '{alertname="TaskglassAttemptSlow", task="runs"}', value: 1}]

  - name: a queue with an old backlog, a name that nobody runs, and jobs that gave up
    interval: 1m
    input_series:
      - {series: 'taskglass_queue_counted_timestamp_seconds{queue="q"}', values: 0+60x20}
      - {series: 'taskglass_stored_longest_wait_seconds{queue="q", task="slow"}', values: 0+60x20}
      - {series: 'taskglass_stored_jobs{queue="q", task="slow", state="due"}', values: 9x20}
      - {series: 'taskglass_stored_consumers{queue="q", task="slow"}', values: 2x20}
      - {series: 'taskglass_stored_longest_wait_seconds{queue="q", task="new"}', values: 0+60x20}
      - {series: 'taskglass_stored_jobs{queue="q", task="new", state="due"}', values: 9x20}
      - {series: 'taskglass_stored_consumers{queue="q", task="new"}', values: 0x20}
      - {series: 'taskglass_stored_jobs{queue="q", task="bad", state="failed"}', values: 0x9 3x10}
    promql_expr_test:
      - {eval_time: 4m, expr: *ever}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TaskglassStoredBacklog", task="slow"}', value: 1}
          - {labels: '{alertname="TaskglassNoConsumer", task="new"}', value: 1}
          - {labels: '{alertname="TaskglassStoredJobsGaveUp", task="bad"}', value: 1}

  - name: a database that two of three replicas cannot reach is one alert
    interval: 1m
    input_series:
      - {series: 'taskglass_queue_reachable{queue="q", instance="a"}', values: 1 0x9}
      - {series: 'taskglass_queue_reachable{queue="q", instance="b"}', values: 1 0x9}
      - {series: 'taskglass_queue_reachable{queue="q", instance="c"}', values: 1x10}
    promql_expr_test:
      - {eval_time: 3m, expr: *ever}
      - eval_time: 5m
        expr: *firing
        exp_samples: [{labels: '{alertname="TaskglassQueueUnreachable"}', value: 1}]

  - name: a rolling deploy is quiet
    interval: 1m
    input_series:
      - {series: 'taskglass_health{instance="old-1", status="down"}', values: 0x9 1 stale}
      - {series: 'taskglass_health{instance="old-2", status="down"}', values: 0x10 1 stale}
      - {series: 'taskglass_health{instance="old-3", status="down"}', values: 0x11 1 stale}
      - {series: 'taskglass_health{instance="old-4", status="down"}', values: 0x12 1 stale}
      - {series: 'taskglass_health{instance="new", status="down"}', values: _x10 0x60}
      - {series: 'taskglass_success_deadline_timestamp_seconds{instance="old-1", task="s"}', values: 130+60x10 stale}
      - {series: 'taskglass_success_deadline_timestamp_seconds{instance="new", task="s"}', values: _x10 730+60x60}
      - {series: 'taskglass_tasks_rejected_total{instance="old-1", task="j", reason="shutting_down"}', values: 0x9 7 stale}
      - {series: 'taskglass_attempts_total{instance="old-1", task="j", result="canceled"}', values: 0x9 50 stale}
      - {series: 'taskglass_loop_blocked_seconds_total{instance="new", task="__none__"}', values: _x10 0 4x60}
    promql_expr_test:
      - {eval_time: 1h, expr: *ever}

  - name: a restart in place, with two minutes of downtime and counters back at zero, is quiet
    interval: 1m
    input_series:
      - {series: 'taskglass_health{status="down"}', values: 0x9 1 stale _ 0x40}
      - {series: 'taskglass_leader{}', values: 1x9 0 stale _ 1x40}
      - {series: 'taskglass_attempts_total{task="j", result="failed"}', values: 900x10 stale _ 0x40}
      - {series: 'taskglass_attempts_total{task="j", result="succeeded"}', values: 9000+9x10 stale _ 0+9x40}
      - {series: 'taskglass_subscriber_events_dropped_total{subscriber="otel"}', values: 70x10 stale _ 0x40}
    promql_expr_test:
      - {eval_time: 50m, expr: *ever}
