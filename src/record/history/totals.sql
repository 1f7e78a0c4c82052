-- A materialised aggregate of `attempts`, maintained by triggers, so that a summary scans no attempts.
CREATE TABLE totals (
    day TEXT,
    outcome TEXT,
    reason_code TEXT,
    cause TEXT,
    attempts INTEGER NOT NULL,
    seconds REAL NOT NULL,
    PRIMARY KEY (day, outcome, reason_code, cause)
) STRICT, WITHOUT ROWID;

INSERT INTO totals
SELECT day, outcome, reason_code, cause, count(*), sum(seconds) FROM attempts
GROUP BY day, outcome, reason_code, cause;

-- Inserting a row into this view adds it to `totals`.
CREATE VIEW changes (day, outcome, reason_code, cause, attempts, seconds) AS SELECT * FROM totals WHERE 0;

CREATE TRIGGER on_change INSTEAD OF INSERT ON changes BEGIN
    INSERT INTO totals VALUES (new.day, new.outcome, new.reason_code, new.cause, new.attempts, new.seconds)
    ON CONFLICT DO UPDATE SET attempts = attempts + new.attempts, seconds = seconds + new.seconds;
    DELETE FROM totals
    WHERE (day, outcome, reason_code, cause, attempts) = (new.day, new.outcome, new.reason_code, new.cause, 0);
END;

CREATE TRIGGER on_insert AFTER INSERT ON attempts BEGIN
    INSERT INTO changes VALUES (new.day, new.outcome, new.reason_code, new.cause, 1, new.seconds);
END;

CREATE TRIGGER on_update AFTER UPDATE ON attempts BEGIN
    INSERT INTO changes VALUES
        (old.day, old.outcome, old.reason_code, old.cause, -1, -old.seconds),
        (new.day, new.outcome, new.reason_code, new.cause, 1, new.seconds);
END;

CREATE TRIGGER on_delete AFTER DELETE ON attempts BEGIN
    INSERT INTO changes VALUES (old.day, old.outcome, old.reason_code, old.cause, -1, -old.seconds);
END;
