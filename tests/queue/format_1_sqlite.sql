-- A queue in format 1 on SQLite, as a killed process left it. Every later release must open it whole.
BEGIN TRANSACTION;
CREATE TABLE taskglass_counts (
        queue text PRIMARY KEY,
        counts text,
        counted_at real,
        count_again_at real NOT NULL
    ) STRICT;
INSERT INTO "taskglass_counts" VALUES('default','{"deliver": {"due": 2, "oldest_due": 1893456000.0}, "export": {"due": 3, "oldest_due": 1893456000.0}, "bill": {"due": 1, "oldest_due": 1893456000.0, "delayed": 2, "running": 1, "failed": 1}}',1893456151.0,1700000000.0);
CREATE TABLE taskglass_format (version integer NOT NULL, identity text NOT NULL) STRICT;
INSERT INTO "taskglass_format" VALUES(1,'2CBA3E72AF2F8553C840D6734A85B15F');
CREATE TABLE taskglass_jobs (
        number integer PRIMARY KEY,
        token text NOT NULL,
        queue text NOT NULL,
        name text NOT NULL,
        state text NOT NULL,
        args text NOT NULL,
        labels text,
        context text,
        key text,
        slot text,
        turn text,
        lane text NOT NULL DEFAULT '',
        costs text,
        priority real NOT NULL,
        due real NOT NULL,
        attempts integer NOT NULL DEFAULT 0,
        retries integer NOT NULL DEFAULT 0,
        crashes integer NOT NULL DEFAULT 0,
        owner text,
        request text,
        progress text,
        value text,
        error text,
        enqueued_at real NOT NULL,
        scheduled_at real,
        started_at real,
        finished_at real
    ) STRICT;
INSERT INTO "taskglass_jobs" VALUES(1,'97d93e866cf57d6c','default','bill','completed','["paid","9.90"]','{"tenant": "m\u00fcller"}',NULL,'order-1',NULL,NULL,'',NULL,5.0,1893456000.0,1,0,0,'39e7735cddc870e6',NULL,NULL,'["9.90"]',NULL,1893456000.0,NULL,1893456000.0,1.89345600003309845924e+09);
INSERT INTO "taskglass_jobs" VALUES(2,'cb77269a10f6f65a','default','bill','failed','["refused"]',NULL,NULL,NULL,NULL,NULL,'',NULL,0.0,1893456000.0,1,1,0,'39e7735cddc870e6',NULL,NULL,NULL,'{"type": "OSError", "message": "421 sp\u00e4ter", "traceback": "Traceback:\n  line 1", "qualified_type": "OSError"}',1893456000.0,NULL,1893456000.0,1.89345600003309845924e+09);
INSERT INTO "taskglass_jobs" VALUES(3,'4824c996dce486c8','default','bill','canceled','["withdrawn"]',NULL,NULL,NULL,NULL,NULL,'',NULL,0.0,1893456000.0,0,0,0,NULL,NULL,NULL,NULL,NULL,1893456000.0,NULL,NULL,1893456000.0);
INSERT INTO "taskglass_jobs" VALUES(4,'c9752e3d051020bb','default','bill','delayed','["retrying"]',NULL,NULL,'order-2',NULL,NULL,'',NULL,0.0,1.89345690003309845924e+09,1,1,0,NULL,NULL,NULL,NULL,'{"type": "OSError", "message": "421 sp\u00e4ter", "traceback": "Traceback:\n  line 1", "qualified_type": "OSError"}',1893456000.0,NULL,1893456000.0,NULL);
INSERT INTO "taskglass_jobs" VALUES(5,'85cc0a16823c5b9a','default','bill','running','["running"]',NULL,NULL,NULL,'account-7','holder','',NULL,0.0,1893456000.0,1,0,0,'39e7735cddc870e6',NULL,'{"done": 3, "total": 10, "fields": {}}',NULL,NULL,1893456000.0,NULL,1893456000.0,NULL);
INSERT INTO "taskglass_jobs" VALUES(6,'ef14fcc99ffde0e2','default','bill','queued','["second in slot"]',NULL,NULL,NULL,'account-7','waiting','',NULL,0.0,1893456000.0,0,0,0,NULL,NULL,NULL,NULL,NULL,1893456000.0,NULL,NULL,NULL);
INSERT INTO "taskglass_jobs" VALUES(7,'d69b163a4ddc944f','default','bill','delayed','["delayed"]',NULL,NULL,NULL,NULL,NULL,'',NULL,0.0,1893466800.0,0,0,0,NULL,NULL,NULL,NULL,NULL,1893456000.0,NULL,NULL,NULL);
INSERT INTO "taskglass_jobs" VALUES(8,'078acd767d18f8b6','default','export','ready','["ready"]',NULL,NULL,NULL,NULL,NULL,'',NULL,0.0,1893456000.0,0,0,0,NULL,NULL,NULL,NULL,NULL,1893456000.0,NULL,NULL,NULL);
INSERT INTO "taskglass_jobs" VALUES(9,'e104eca3b639eed0','default','export','suspect','["crashed"]',NULL,NULL,NULL,NULL,NULL,'',NULL,0.0,1893456000.0,1,1,1,NULL,NULL,NULL,NULL,'{"type": "ProcessDied", "message": "The process that ran it died, or stayed out of reach for longer than its lease.", "traceback": "", "qualified_type": "taskglass.ProcessDied"}',1893456000.0,NULL,1893456000.0,NULL);
INSERT INTO "taskglass_jobs" VALUES(10,'49aa62f57128f2c4','default','deliver','completed','["used the rate"]','{"tenant": "acme"}',NULL,NULL,NULL,NULL,'110b611a62ed73af7d106c2c
tenant','{"partner": 2}',0.0,1893456000.0,1,0,0,'39e7735cddc870e6',NULL,NULL,'["0"]',NULL,1893456000.0,NULL,1893456000.0,1.89345600003309845924e+09);
INSERT INTO "taskglass_jobs" VALUES(11,'7bdc0b4274289530','default','deliver','ready','["held by the rate"]','{"tenant": "acme"}',NULL,NULL,NULL,NULL,'110b611a62ed73af7d106c2c
tenant',NULL,0.0,1893456000.0,0,0,0,NULL,NULL,NULL,NULL,NULL,1893456000.0,NULL,NULL,NULL);
INSERT INTO "taskglass_jobs" VALUES(12,'32cc7d722373a541','default','deliver','ready','["opened the breaker"]','{"tenant": "down"}',NULL,NULL,NULL,NULL,'5007fc1cb2e9ec17da00c452
tenant',NULL,0.0,1.89345600068117260933e+09,1,1,0,NULL,NULL,NULL,NULL,'{"type": "OSError", "message": "421 sp\u00e4ter", "traceback": "Traceback:\n  line 1", "qualified_type": "OSError"}',1893456000.0,NULL,1893456000.0,NULL);
INSERT INTO "taskglass_jobs" VALUES(13,'544d33d321c725b8','default','export','ready','["tick"]',NULL,NULL,NULL,'schedule:report-7','holder','',NULL,0.0,1893456060.0,0,0,0,NULL,NULL,NULL,NULL,NULL,1.89345606000000405312e+09,1893456120.0,NULL,NULL);
INSERT INTO "taskglass_jobs" VALUES(14,'5b9f319c93583f3b','default','bill','queued','["third in slot"]',NULL,NULL,NULL,'account-7','new','',NULL,0.0,1893456153.0,0,0,0,NULL,NULL,NULL,NULL,NULL,1893456153.0,NULL,NULL,NULL);
CREATE TABLE taskglass_limits (
        number integer PRIMARY KEY,
        queue text NOT NULL,
        name text NOT NULL,
        value text NOT NULL,
        owner text,
        record text,
        saved_at real NOT NULL DEFAULT 0,
        kept_until real NOT NULL DEFAULT 0,
        wanted_by text,
        wanted_until real NOT NULL DEFAULT 0,
        UNIQUE (queue, name, value)
    ) STRICT;
INSERT INTO "taskglass_limits" VALUES(1,'default','partner','acme','39e7735cddc870e6','{"starts": [[3610.17419057, 2]], "likely_starts": [[3600.17419057, 2]], "running": [], "paused_for": 0.0}',1.89345600000888109207e+09,1.89345961018307161331e+09,NULL,0.0);
INSERT INTO "taskglass_limits" VALUES(2,'default','partner','down','39e7735cddc870e6','{"starts": [[3610.151255570001, 1]], "likely_starts": [[3600.151255570001, 1]], "running": [], "paused_for": 0.0, "breaker": {"failures": 1, "is_open": true, "cool_off": 7200.0, "open_for": 0.007658979999177973, "probe_in": 7199.992341020001}}',1.89345600003181624413e+09,1.89346350002415728569e+09,NULL,0.0);
CREATE TABLE taskglass_processes (
        id text PRIMARY KEY,
        queue text NOT NULL,
        names text NOT NULL,
        lease_ends real NOT NULL,
        summary text,
        summary_at real
    ) STRICT;
INSERT INTO "taskglass_processes" VALUES('39e7735cddc870e6','default','["bill", "deliver"]',1700000000.0,NULL,NULL);
CREATE TABLE taskglass_schedules (
        queue text NOT NULL,
        key text NOT NULL,
        name text NOT NULL,
        args text NOT NULL,
        labels text,
        priority real NOT NULL,
        cron text,
        tz text,
        every real,
        next_tick real NOT NULL,
        due real NOT NULL,
        missed integer NOT NULL DEFAULT 0,
        PRIMARY KEY (queue, key)
    ) STRICT;
INSERT INTO "taskglass_schedules" VALUES('default','report-7','export','["tick"]',NULL,0.0,'1,2 9 * * *','Asia/Tokyo',NULL,1893542460.0,1893542460.0,1);
CREATE INDEX taskglass_jobs_claimable ON taskglass_jobs (queue, name, state, lane, (due - priority), number) WHERE state IN ('ready', 'suspect');
CREATE INDEX taskglass_jobs_delayed ON taskglass_jobs (queue, due) WHERE state = 'delayed';
CREATE INDEX taskglass_jobs_running ON taskglass_jobs (queue, owner) WHERE state = 'running';
CREATE INDEX taskglass_jobs_finished ON taskglass_jobs (queue, state, finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX taskglass_jobs_failed ON taskglass_jobs (queue, name, finished_at) WHERE state = 'failed' AND finished_at IS NOT NULL;
CREATE INDEX taskglass_jobs_slots ON taskglass_jobs (queue, slot, turn, number) WHERE turn IS NOT NULL;
CREATE INDEX taskglass_jobs_unsettled ON taskglass_jobs (queue, number) WHERE (turn = 'new' OR (turn IS NOT NULL AND finished_at IS NOT NULL));
CREATE UNIQUE INDEX taskglass_jobs_keys ON taskglass_jobs (queue, name, key) WHERE key IS NOT NULL AND finished_at IS NULL;
CREATE INDEX taskglass_schedules_due ON taskglass_schedules (queue, due);
CREATE INDEX taskglass_limits_owner ON taskglass_limits (owner);
CREATE INDEX taskglass_limits_kept ON taskglass_limits (kept_until);
COMMIT;
