-- +goose Up
CREATE TABLE tablelock.users (
    email      text PRIMARY KEY,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE tablelock.roles (
    name        text PRIMARY KEY,
    permissions text[] NOT NULL,
    preset      boolean NOT NULL DEFAULT false
);

INSERT INTO tablelock.roles (name, permissions, preset) VALUES
    ('locks-manager', '{locks:manage,locks:view}', true),
    ('observability-admin', '{locks:manage,locks:view}', true),
    ('observability-viewer', '{locks:view}', true),
    ('tablelock-admin', '{admin,edit:lake,edit:warehouse,edit:writeback,locks:manage,locks:view}', true);

CREATE TABLE tablelock.user_roles (
    email text NOT NULL REFERENCES tablelock.users ON DELETE CASCADE,
    role  text NOT NULL REFERENCES tablelock.roles,
    PRIMARY KEY (email, role)
);

-- A token is 130 random bits, so a plain SHA-256 of it cannot be reversed.
CREATE TABLE tablelock.tokens (
    id           text PRIMARY KEY,
    hash         bytea NOT NULL UNIQUE,
    email        text NOT NULL REFERENCES tablelock.users ON DELETE CASCADE,
    name         text NOT NULL,
    created_at   timestamptz NOT NULL DEFAULT now(),
    expires_at   timestamptz,
    last_used_at timestamptz,
    revoked_at   timestamptz
);

CREATE INDEX tokens_by_email ON tablelock.tokens (email);
