-- A dump of a history that Taskglass 0.1.0 wrote before it was killed. It never changes.
PRAGMA application_id = 1413958739;
PRAGMA user_version = 1;
PRAGMA journal_mode = wal;
BEGIN TRANSACTION;
CREATE TABLE open_attempts (
    recording INTEGER NOT NULL, task_id TEXT NOT NULL, name TEXT NOT NULL, mode TEXT NOT NULL,
    slot TEXT, attempt INTEGER NOT NULL, started_at REAL NOT NULL, waited REAL,
    trace_id TEXT, span_id TEXT, PRIMARY KEY (recording, task_id)) WITHOUT ROWID;
INSERT INTO "open_attempts" VALUES(7800638705098714173,'6b79fa917e543346-5','consume','worker',NULL,1,1.79907693913704800606e+09,8.9039998783846385777e-05,NULL,NULL);
CREATE TABLE recordings (
    id INTEGER PRIMARY KEY, supervisor TEXT NOT NULL, host TEXT NOT NULL, pid INTEGER NOT NULL,
    state TEXT NOT NULL, started_at REAL NOT NULL, seen_at REAL NOT NULL,
    written INTEGER NOT NULL, lost INTEGER NOT NULL);
INSERT INTO "recordings" VALUES(7800638705098714173,'shop','web-1',17475,'running',1.79907693897874474525e+09,1.79907693914896655083e+09,7,0);
CREATE TABLE records (
    id INTEGER PRIMARY KEY,
    recording INTEGER NOT NULL, task_id TEXT NOT NULL, name TEXT NOT NULL, mode TEXT NOT NULL,
    slot TEXT, attempt INTEGER NOT NULL, started_at REAL NOT NULL, waited REAL,
    trace_id TEXT, span_id TEXT,
    kind TEXT NOT NULL, result TEXT NOT NULL, time REAL NOT NULL, duration REAL,
    rejection TEXT, exit_code INTEGER,
    error_type TEXT, error_message TEXT, traceback TEXT, stack TEXT);
INSERT INTO "records" VALUES(1,7800638705098714173,'6b79fa917e543346-1','charge','once',NULL,1,1.79907693903349924088e+09,5.90300005569588392973e-05,NULL,NULL,'attempt','failed',1.79907693903359055519e+09,9.11999995878432e-05,NULL,NULL,'ConnectionError','order 1 später','Traceback (most recent call last):
  File "/app/shop.py", line 4, in charge
ConnectionError: order 1 später
',NULL);
INSERT INTO "records" VALUES(2,7800638705098714173,'6b79fa917e543346-1','charge','once',NULL,1,1.7990769390334250927e+09,NULL,NULL,NULL,'outcome','failed',1799076939.0336,1.74920000063139013946e-04,NULL,NULL,'ConnectionError','order 1 später','Traceback (most recent call last):
  File "/app/shop.py", line 4, in charge
ConnectionError: order 1 später
',NULL);
INSERT INTO "records" VALUES(3,7800638705098714173,'6b79fa917e543346-2','charge','once',NULL,1,1.79907693903368067741e+09,2.13399998756358399987e-05,NULL,NULL,'attempt','failed',1.79907693903369808197e+09,1.73400003404822200537e-05,NULL,NULL,'ConnectionError','order 2 später','Traceback (most recent call last):
  File "/app/shop.py", line 4, in charge
ConnectionError: order 2 später
',NULL);
INSERT INTO "records" VALUES(4,7800638705098714173,'6b79fa917e543346-2','charge','once',NULL,1,1.79907693903365325928e+09,NULL,NULL,NULL,'outcome','failed',1.79907693903370189667e+09,4.87500001327134668827e-05,NULL,NULL,'ConnectionError','order 2 später','Traceback (most recent call last):
  File "/app/shop.py", line 4, in charge
ConnectionError: order 2 später
',NULL);
INSERT INTO "records" VALUES(5,7800638705098714173,'6b79fa917e543346-4','pack','once','a',0,1.79907693903379511833e+09,NULL,NULL,NULL,'outcome','rejected',1.79907693903380656242e+09,1.15300008474150672555e-05,'slot_busy',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "records" VALUES(6,7800638705098714173,'6b79fa917e543346-3','hang','once','a',1,1.79907693903389286995e+09,7.88699999247910454869e-05,NULL,NULL,'attempt','timed_out',1.79907693913410639763e+09,1.00213480000093113631e-01,NULL,NULL,'AttemptTimeout','The attempt passed its timeout of 0.1 s.','Traceback (most recent call last):
  File "/app/shop.py", line 5, in hang
CancelledError

The above exception was the direct cause of the following exception:

AttemptTimeout: The attempt passed its timeout of 0.1 s.
','  File "/app/shop.py", line 5, in hang
');
INSERT INTO "records" VALUES(7,7800638705098714173,'6b79fa917e543346-3','hang','once','a',1,1.79907693903374624252e+09,NULL,NULL,NULL,'outcome','failed',1.79907693913677620888e+09,1.0302987000068242196e-01,NULL,NULL,'AttemptTimeout','The attempt passed its timeout of 0.1 s.','Traceback (most recent call last):
  File "/app/shop.py", line 5, in hang
CancelledError

The above exception was the direct cause of the following exception:

AttemptTimeout: The attempt passed its timeout of 0.1 s.
','  File "/app/shop.py", line 5, in hang
');
CREATE INDEX records_by_time ON records (time);
CREATE INDEX records_by_task ON records (task_id);
CREATE INDEX records_by_name ON records (name, time);
CREATE INDEX records_by_slot ON records (slot, time) WHERE slot IS NOT NULL;
COMMIT;
