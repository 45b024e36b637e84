-- +goose Up

-- Gives the first page of holders without sorting them all. A whole key can be longer than an index entry.
CREATE INDEX leases_holding ON tablelock.leases ((left(lines[1], 500) COLLATE "C"), number) WHERE state IN ('held', 'releasing') AND NOT is_attempt;
