-- Intents that Kafka has not confirmed yet. A writer needs to give only `intent`.
CREATE TABLE IF NOT EXISTS unstale_outbox (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- Not jsonb, which refuses \u0000 and drops repeated members.
    intent      json NOT NULL,
    created_at  timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- A random number, if the writer sends the row itself. Relays then leave it alone for a moment.
    handed_over bigint,
    origin      text,
    traceparent text
) WITH (
    -- Every row is deleted soon, so vacuum by count and at full speed.
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 1000,
    autovacuum_vacuum_cost_delay = 0
);

-- Which relay is sweeping. It only spares Kafka duplicates, and may be emptied at any time.
CREATE TABLE IF NOT EXISTS unstale_lease (
    id         integer PRIMARY KEY,
    holder     text NOT NULL,
    renewed_at timestamptz NOT NULL
);
