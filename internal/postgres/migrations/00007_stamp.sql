-- +goose Up

-- New with each publish, so that two histories that reach the same version can be told apart.
ALTER TABLE tablelock.lines ADD COLUMN stamp text NOT NULL DEFAULT '';
