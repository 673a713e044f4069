-- A history in format 2, with the rows of format_1.sql. Every later release must open it whole.
PRAGMA application_id = 1413958739;
PRAGMA user_version = 2;
PRAGMA journal_mode = WAL;
CREATE TABLE open_attempts (
    recording INTEGER NOT NULL, task_id TEXT NOT NULL, name TEXT NOT NULL, mode TEXT NOT NULL,
    slot TEXT, attempt INTEGER NOT NULL, started_at REAL NOT NULL, waited REAL,
    trace_id TEXT, span_id TEXT, labels TEXT, parent_id TEXT, PRIMARY KEY (recording, task_id)) WITHOUT ROWID;
INSERT INTO "open_attempts" VALUES(2,'b2-1','consume_orders','worker',NULL,4,1772370001.0,0.0,NULL,NULL,NULL,NULL);
CREATE TABLE recordings (
    id INTEGER PRIMARY KEY, supervisor TEXT NOT NULL, host TEXT NOT NULL, pid INTEGER NOT NULL,
    state TEXT NOT NULL, started_at REAL NOT NULL, seen_at REAL NOT NULL,
    written INTEGER NOT NULL, lost INTEGER NOT NULL);
INSERT INTO "recordings" VALUES(1,'shop','web-1',100,'stopped',1772366400.0,1772366460.0,3,0);
INSERT INTO "recordings" VALUES(2,'shop','web-2',1,'running',1772370000.0,1772370100.0,3,2);
CREATE TABLE records (
    id INTEGER PRIMARY KEY,
    recording INTEGER NOT NULL, task_id TEXT NOT NULL, name TEXT NOT NULL, mode TEXT NOT NULL,
    slot TEXT, attempt INTEGER NOT NULL, started_at REAL NOT NULL, waited REAL,
    trace_id TEXT, span_id TEXT,
    kind TEXT NOT NULL, result TEXT NOT NULL, time REAL NOT NULL, duration REAL,
    rejection TEXT, exit_code INTEGER,
    error_type TEXT, error_message TEXT, traceback TEXT, stack TEXT, labels TEXT, traceback_id INTEGER, stack_id INTEGER, parent_id TEXT, count INTEGER, detail TEXT);
INSERT INTO "records" VALUES(1,1,'a1-1','send_email','restartable',NULL,1,1772366401.0,0.25,'0af7651916cd43dd8448eb211c80319c','b7ad6b7169203331','attempt','failed',1772366401.5,0.5,NULL,75,'TaskError','421 später',NULL,NULL,NULL,4933214646390731936,NULL,NULL,NULL,NULL);
INSERT INTO "records" VALUES(2,1,'a1-1','send_email','restartable',NULL,2,1772366402.0,0.0,NULL,NULL,'attempt','succeeded',1772366403.0,1.0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "records" VALUES(3,1,'a1-1','send_email','restartable',NULL,2,1772366400.75,NULL,NULL,NULL,'outcome','completed',1772366403.0,2.25,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "records" VALUES(4,2,'b2-2','sync_tenant','once','tenant-42',1,1772370010.0,0.0,NULL,NULL,'attempt','timed_out',1772370020.0,10.0,NULL,NULL,'AttemptTimeout','Passed its timeout.',NULL,NULL,NULL,8259812289322941536,-3470550374030002894,NULL,NULL,NULL);
INSERT INTO "records" VALUES(5,2,'b2-2','sync_tenant','once','tenant-42',1,1772370010.0,NULL,NULL,NULL,'outcome','failed',1772370020.0,10.0,NULL,NULL,'AttemptTimeout','Passed its timeout.',NULL,NULL,NULL,8259812289322941536,-3470550374030002894,NULL,NULL,NULL);
INSERT INTO "records" VALUES(6,2,'b2-3','sync_tenant','once','tenant-42',0,1772370030.0,NULL,NULL,NULL,'outcome','rejected',1772370030.0,0.0,'slot_busy',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE texts (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, result TEXT NOT NULL, bytes INTEGER NOT NULL,
    message_follows INTEGER NOT NULL, text TEXT NOT NULL);
INSERT INTO "texts" VALUES(-3470550374030002894,'sync_tenant','timed_out',22,0,'File "jobs.py", line 9');
INSERT INTO "texts" VALUES(4933214646390731936,'send_email','failed',19,0,'Traceback:
  line 1');
INSERT INTO "texts" VALUES(8259812289322941536,'sync_tenant','timed_out',14,0,'AttemptTimeout');
CREATE TABLE usage (
    name TEXT NOT NULL, result TEXT NOT NULL, records INTEGER NOT NULL, bytes INTEGER NOT NULL,
    PRIMARY KEY (name, result)) WITHOUT ROWID;
INSERT INTO "usage" VALUES('send_email','completed',1,250);
INSERT INTO "usage" VALUES('send_email','failed',1,280);
INSERT INTO "usage" VALUES('send_email','succeeded',1,250);
INSERT INTO "usage" VALUES('sync_tenant','failed',1,278);
INSERT INTO "usage" VALUES('sync_tenant','rejected',1,259);
INSERT INTO "usage" VALUES('sync_tenant','timed_out',1,314);
CREATE INDEX records_by_time ON records (time);
CREATE INDEX records_by_task ON records (task_id);
CREATE INDEX records_by_slot ON records (slot, time) WHERE slot IS NOT NULL;
CREATE INDEX records_by_name ON records (name, result, time);
CREATE INDEX records_by_traceback ON records (traceback_id) WHERE traceback_id IS NOT NULL;
CREATE INDEX records_by_stack ON records (stack_id) WHERE stack_id IS NOT NULL;
CREATE INDEX records_with_inline_text ON records (id) WHERE traceback IS NOT NULL OR stack IS NOT NULL;
CREATE VIEW record_texts AS SELECT r.id,
    ifnull(r.traceback, t.text
        || CASE WHEN t.message_follows THEN r.error_message || char(10) ELSE '' END) AS traceback,
    ifnull(r.stack, s.text) AS stack
    FROM records r LEFT JOIN texts t ON t.id = r.traceback_id
    LEFT JOIN texts s ON s.id = r.stack_id;
CREATE TRIGGER count_record AFTER INSERT ON records BEGIN
    INSERT INTO usage VALUES (new.name, new.result, 1, 250 + length(CAST(ifnull(new.error_message, '') || ifnull(new.labels, '') || ifnull(new.slot, '') || ifnull(new.detail, '') AS BLOB)))
    ON CONFLICT (name, result) DO UPDATE SET records = records + 1, bytes = bytes + excluded.bytes;
    END;
CREATE TRIGGER uncount_record AFTER DELETE ON records BEGIN
    UPDATE usage SET records = records - 1, bytes = bytes - (250 + length(CAST(ifnull(old.error_message, '') || ifnull(old.labels, '') || ifnull(old.slot, '') || ifnull(old.detail, '') AS BLOB)))
    WHERE name = old.name AND result = old.result; END;
CREATE TRIGGER count_text AFTER INSERT ON texts BEGIN
    INSERT INTO usage VALUES (new.name, new.result, 0, new.bytes)
    ON CONFLICT (name, result) DO UPDATE SET bytes = bytes + excluded.bytes; END;
CREATE TRIGGER uncount_text AFTER DELETE ON texts BEGIN
    UPDATE usage SET bytes = bytes - old.bytes WHERE name = old.name AND result = old.result;
    END;
CREATE TRIGGER forget_traceback AFTER DELETE ON records
    WHEN old.traceback_id IS NOT NULL BEGIN
    DELETE FROM texts WHERE id = old.traceback_id
    AND NOT EXISTS (SELECT 1 FROM records WHERE traceback_id = old.traceback_id)
    AND NOT EXISTS (SELECT 1 FROM records WHERE stack_id = old.traceback_id); END;
CREATE TRIGGER forget_stack AFTER DELETE ON records
    WHEN old.stack_id IS NOT NULL BEGIN
    DELETE FROM texts WHERE id = old.stack_id
    AND NOT EXISTS (SELECT 1 FROM records WHERE traceback_id = old.stack_id)
    AND NOT EXISTS (SELECT 1 FROM records WHERE stack_id = old.stack_id); END;
