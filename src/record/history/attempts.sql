CREATE TABLE attempts (
    id INTEGER PRIMARY KEY,
    -- The start as Unix time in seconds, and its local date.
    began REAL NOT NULL,
    day TEXT NOT NULL,
    x_mm INTEGER NOT NULL,
    y_mm INTEGER NOT NULL,
    z_mm INTEGER NOT NULL,
    width_mm INTEGER NOT NULL,
    class TEXT NOT NULL DEFAULT '',
    outcome TEXT NOT NULL CHECK (outcome IN ('picked', 'failed', 'interrupted', 'open')),
    -- The message for `reason_code`, with any measured values.
    cause TEXT NOT NULL,
    -- The working time since the previous attempt, in total and as a JSON object by step.
    seconds REAL NOT NULL,
    steps TEXT NOT NULL,
    -- The stable identifier of the skip reason or the fault. Added in format 2.
    reason_code TEXT NOT NULL DEFAULT ''
) STRICT;

CREATE INDEX attempts_by_day ON attempts (day);

-- Only the newest attempts have a thumbnail.
CREATE TABLE thumbnails (attempt INTEGER PRIMARY KEY, jpeg BLOB NOT NULL) STRICT;
