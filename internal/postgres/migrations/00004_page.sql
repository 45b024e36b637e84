-- +goose Up

-- A browser's sign-in, or a link that can be exchanged for one. Only the secret's SHA-256 is kept.
CREATE TABLE tablelock.sign_ins (
    hash       bytea PRIMARY KEY,
    is_link    boolean NOT NULL,
    email      text NOT NULL REFERENCES tablelock.users ON DELETE CASCADE,
    -- The token that was shown, whose end is the sign-in's too. Null after single sign-on.
    token_id   text REFERENCES tablelock.tokens ON DELETE CASCADE,
    expires_at timestamptz NOT NULL
);
