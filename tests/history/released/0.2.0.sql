-- A dump of a history that Taskglass 0.2.0 wrote before it was killed. It never changes.
PRAGMA application_id = 1413958739;
PRAGMA user_version = 2;
PRAGMA journal_mode = wal;
BEGIN TRANSACTION;
CREATE TABLE open_attempts (
    recording INTEGER NOT NULL, task_id TEXT NOT NULL, name TEXT NOT NULL, mode TEXT NOT NULL,
    slot TEXT, attempt INTEGER NOT NULL, started_at REAL NOT NULL, waited REAL,
    trace_id TEXT, span_id TEXT, labels TEXT, parent_id TEXT, PRIMARY KEY (recording, task_id)) WITHOUT ROWID;
INSERT INTO "open_attempts" VALUES(2714931495678269203,'69313f65e31e0dc9-8','consume','worker',NULL,1,1.79907694366104316711e+09,2.01930000912398099899e-04,NULL,NULL,'{"team":"billing"}',NULL);
CREATE TABLE recordings (
    id INTEGER PRIMARY KEY, supervisor TEXT NOT NULL, host TEXT NOT NULL, pid INTEGER NOT NULL,
    state TEXT NOT NULL, started_at REAL NOT NULL, seen_at REAL NOT NULL,
    written INTEGER NOT NULL, lost INTEGER NOT NULL);
INSERT INTO "recordings" VALUES(2714931495678269203,'shop','web-1',17513,'running',1.79907694200013566017e+09,1.79907694366689658165e+09,15,0);
CREATE TABLE records (
    id INTEGER PRIMARY KEY,
    recording INTEGER NOT NULL, task_id TEXT NOT NULL, name TEXT NOT NULL, mode TEXT NOT NULL,
    slot TEXT, attempt INTEGER NOT NULL, started_at REAL NOT NULL, waited REAL,
    trace_id TEXT, span_id TEXT,
    kind TEXT NOT NULL, result TEXT NOT NULL, time REAL NOT NULL, duration REAL,
    rejection TEXT, exit_code INTEGER,
    error_type TEXT, error_message TEXT, traceback TEXT, stack TEXT, labels TEXT, traceback_id INTEGER, stack_id INTEGER, parent_id TEXT, count INTEGER, detail TEXT);
INSERT INTO "records" VALUES(1,2714931495678269203,'69313f65e31e0dc9-1','charge','once',NULL,1,1.79907694205781340599e+09,0.000206280001293635,NULL,NULL,'attempt','failed',1.79907694205798244476e+09,1.68969998412649147213e-04,NULL,NULL,'ConnectionError','order 1 später',NULL,NULL,'{"team":"billing"}',-61056213268307364,NULL,NULL,NULL,NULL);
INSERT INTO "records" VALUES(2,2714931495678269203,'69313f65e31e0dc9-1','charge','once',NULL,1,1.79907694205763220787e+09,NULL,NULL,NULL,'outcome','failed',1.79907694205800747871e+09,3.75249999706284143031e-04,NULL,NULL,'ConnectionError','order 1 später',NULL,NULL,'{"team":"billing"}',-61056213268307364,NULL,NULL,NULL,NULL);
INSERT INTO "records" VALUES(3,2714931495678269203,'69313f65e31e0dc9-2','charge','once',NULL,1,1.79907694205817365646e+09,5.75300000491552054882e-05,NULL,NULL,'attempt','failed',1.79907694205820584297e+09,3.22399992001010105014e-05,NULL,NULL,'ConnectionError','order 2 später',NULL,NULL,'{"team":"billing"}',-61056213268307364,NULL,NULL,NULL,NULL);
INSERT INTO "records" VALUES(4,2714931495678269203,'69313f65e31e0dc9-2','charge','once',NULL,1,1.79907694205812358856e+09,NULL,NULL,NULL,'outcome','failed',1.79907694205821347237e+09,8.97699992492562159896e-05,NULL,NULL,'ConnectionError','order 2 später',NULL,NULL,'{"team":"billing"}',-61056213268307364,NULL,NULL,NULL,NULL);
INSERT INTO "records" VALUES(5,2714931495678269203,'69313f65e31e0dc9-4','pack','once','a',0,1.79907694205837845802e+09,NULL,NULL,NULL,'outcome','rejected',1.79907694205841612816e+09,3.75699983123922720551e-05,'slot_busy',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "records" VALUES(6,2714931495678269203,'69313f65e31e0dc9-3','hang','once','a',1,1.79907694205851650238e+09,1.77609999809646978974e-04,NULL,NULL,'attempt','timed_out',1.79907694215944719315e+09,1.00930720000178553164e-01,NULL,NULL,'AttemptTimeout','The attempt passed its timeout of 0.1 s.',NULL,NULL,NULL,-7357968116632750826,-2459051679276070933,NULL,NULL,NULL);
INSERT INTO "records" VALUES(7,2714931495678269203,'69313f65e31e0dc9-3','hang','once','a',1,1.79907694205838179588e+09,NULL,NULL,NULL,'outcome','failed',1799076942.15949,1.01108329999988200143e-01,NULL,NULL,'AttemptTimeout','The attempt passed its timeout of 0.1 s.',NULL,NULL,NULL,-7357968116632750826,-2459051679276070933,NULL,NULL,NULL);
INSERT INTO "records" VALUES(8,2714931495678269203,'69313f65e31e0dc9-6','pack','once',NULL,1,1.79907694215995836258e+09,8.20400000520749e-05,NULL,NULL,'attempt','succeeded',1.7990769421599714756e+09,1.31699998746626079082e-05,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'69313f65e31e0dc9-5',NULL,NULL);
INSERT INTO "records" VALUES(9,2714931495678269203,'69313f65e31e0dc9-6','pack','once',NULL,1,1.79907694215988445282e+09,NULL,NULL,NULL,'outcome','completed',1.79907694215997958183e+09,9.52099999267375096679e-05,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'69313f65e31e0dc9-5',NULL,NULL);
INSERT INTO "records" VALUES(10,2714931495678269203,'69313f65e31e0dc9-5','ship','once',NULL,1,1.7990769421597840786e+09,1.28489999042358249426e-04,NULL,NULL,'attempt','succeeded',1.79907694216002893448e+09,2.44750001002103090286e-04,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "records" VALUES(11,2714931495678269203,'69313f65e31e0dc9-5','ship','once',NULL,1,1.79907694215966510773e+09,NULL,NULL,NULL,'outcome','completed',1.7990769421600382328e+09,3.73240000044461339712e-04,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "records" VALUES(12,2714931495678269203,'69313f65e31e0dc9-7','hang','once',NULL,1,1.79907694216015458107e+09,NULL,NULL,NULL,'event','slow',1.79907694226099252701e+09,1.0083789000054821372e-01,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,-2459051679276070933,NULL,NULL,'The attempt has passed its slow_after of 0.1 s.');
INSERT INTO "records" VALUES(13,2714931495678269203,'69313f65e31e0dc9-7','hang','once',NULL,0,1.79907694366039156914e+09,NULL,NULL,NULL,'event','cancel_requested',1.79907694366039156914e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'Requested by operator.');
INSERT INTO "records" VALUES(14,2714931495678269203,'69313f65e31e0dc9-7','hang','once',NULL,1,1.79907694216016530991e+09,4.72100000479258596897e-05,NULL,NULL,'attempt','canceled',1.79907694366063499451e+09,1.50046970000039436854e+00,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,-2459051679276070933,NULL,NULL,NULL);
INSERT INTO "records" VALUES(15,2714931495678269203,'69313f65e31e0dc9-7','hang','once',NULL,1,1.79907694216014313698e+09,NULL,NULL,NULL,'outcome','canceled',1799076943.66066,1.5005169100004422944e+00,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,-2459051679276070933,NULL,NULL,NULL);
CREATE TABLE texts (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, result TEXT NOT NULL, bytes INTEGER NOT NULL,
    message_follows INTEGER NOT NULL, text TEXT NOT NULL);
INSERT INTO "texts" VALUES(-7357968116632750826,'hang','timed_out',16,1,'AttemptTimeout: ');
INSERT INTO "texts" VALUES(-2459051679276070933,'hang','timed_out',39,0,'  File "/app/shop.py", line 5, in hang
');
INSERT INTO "texts" VALUES(-61056213268307364,'charge','failed',93,1,'Traceback (most recent call last):
  File "/app/shop.py", line 4, in charge
ConnectionError: ');
CREATE TABLE usage (
    name TEXT NOT NULL, result TEXT NOT NULL, records INTEGER NOT NULL, bytes INTEGER NOT NULL,
    PRIMARY KEY (name, result)) WITHOUT ROWID;
INSERT INTO "usage" VALUES('charge','failed',4,1225);
INSERT INTO "usage" VALUES('hang','cancel_requested',1,272);
INSERT INTO "usage" VALUES('hang','canceled',2,500);
INSERT INTO "usage" VALUES('hang','failed',1,291);
INSERT INTO "usage" VALUES('hang','slow',1,297);
INSERT INTO "usage" VALUES('hang','timed_out',1,346);
INSERT INTO "usage" VALUES('pack','completed',1,250);
INSERT INTO "usage" VALUES('pack','rejected',1,251);
INSERT INTO "usage" VALUES('pack','succeeded',1,250);
INSERT INTO "usage" VALUES('ship','completed',1,250);
INSERT INTO "usage" VALUES('ship','succeeded',1,250);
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
COMMIT;
