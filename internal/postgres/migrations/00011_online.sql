-- +goose Up
-- How far a rebuild or backfill has come, so that any server can continue it.
ALTER TABLE tablelock.changes ADD COLUMN online jsonb;
