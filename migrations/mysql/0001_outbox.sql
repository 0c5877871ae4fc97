-- Intents that Kafka has not confirmed yet. A writer needs to give only `intent`.
CREATE TABLE IF NOT EXISTS unstale_outbox (
    id          BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    -- Not JSON, which drops repeated members.
    intent      LONGTEXT NOT NULL CHECK (JSON_VALID(intent)),
    created_at  DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    -- A random number, if the writer sends the row itself. Relays then leave it alone for a moment.
    handed_over BIGINT,
    origin      TEXT,
    traceparent TEXT
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

-- Which relay is sweeping. It only spares Kafka duplicates, and may be emptied at any time.
CREATE TABLE IF NOT EXISTS unstale_lease (
    id         INT NOT NULL PRIMARY KEY,
    holder     TEXT NOT NULL,
    renewed_at DATETIME(6) NOT NULL
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;
