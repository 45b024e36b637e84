-- name: LockAccess :exec
-- LockAccess makes edits of users and roles run one at a time, and lets readers through.
LOCK TABLE tablelock.user_roles IN SHARE ROW EXCLUSIVE MODE;

-- name: HasAdmin :one
SELECT EXISTS (SELECT FROM tablelock.user_roles ur JOIN tablelock.roles r ON r.name = ur.role WHERE 'admin' = ANY(r.permissions));

-- name: Users :many
-- Users returns those who have the role, or all, from that email on.
SELECT u.email, u.created_at,
    ARRAY(SELECT role FROM tablelock.user_roles ur WHERE ur.email = u.email ORDER BY role)::text[] AS roles,
    ARRAY(SELECT DISTINCT unnest(r.permissions) FROM tablelock.user_roles ur JOIN tablelock.roles r ON r.name = ur.role WHERE ur.email = u.email ORDER BY 1)::text[] AS permissions
FROM tablelock.users u
WHERE u.email >= @from_email::text AND (sqlc.arg(role)::text = '' OR EXISTS (SELECT FROM tablelock.user_roles ur WHERE ur.email = u.email AND ur.role = sqlc.arg(role)::text))
ORDER BY u.email LIMIT @most::int;

-- name: InsertUser :many
INSERT INTO tablelock.users (email) VALUES ($1) ON CONFLICT DO NOTHING RETURNING email;

-- name: DeleteUser :many
DELETE FROM tablelock.users WHERE email = $1 RETURNING email;

-- name: RevokeRoles :exec
DELETE FROM tablelock.user_roles WHERE email = $1;

-- name: GrantRoles :exec
INSERT INTO tablelock.user_roles (email, role) SELECT @email::text, unnest(@roles::text[]) ON CONFLICT DO NOTHING;

-- name: Roles :many
SELECT * FROM tablelock.roles WHERE name > @after ORDER BY name LIMIT nullif(@most::int, 0);

-- name: IsPresetRole :one
SELECT preset FROM tablelock.roles WHERE name = $1;

-- name: InsertRole :many
INSERT INTO tablelock.roles (name, permissions) VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING name;

-- name: SetPermissions :exec
UPDATE tablelock.roles SET permissions = $2 WHERE name = $1;

-- name: DeleteUnusedRole :many
DELETE FROM tablelock.roles WHERE name = $1 AND NOT EXISTS (SELECT FROM tablelock.user_roles WHERE role = $1) RETURNING name;

-- name: InsertToken :one
INSERT INTO tablelock.tokens (id, hash, email, name, expires_at) VALUES ($1, $2, $3, $4, $5)
RETURNING id, email, name, created_at, expires_at, last_used_at, revoked_at;

-- name: RevokeToken :one
UPDATE tablelock.tokens SET revoked_at = coalesce(revoked_at, now()) WHERE id = $1
RETURNING id, email, name, created_at, expires_at, last_used_at, revoked_at;

-- name: Tokens :many
SELECT id, email, name, created_at, expires_at, last_used_at, revoked_at FROM tablelock.tokens
WHERE sqlc.arg(email)::text IN ('', email) AND sqlc.arg(id)::text IN ('', id) AND (@before::text = '' OR id < @before::text)
    AND NOT EXISTS (SELECT FROM unnest(@words::text[]) word WHERE strpos(lower(translate(concat_ws(' ', email, name, id), '`"', '')), lower(word)) = 0)
ORDER BY id DESC LIMIT @most::int;

-- name: AdminTokens :many
-- AdminTokens returns up to two working tokens of admins.
SELECT t.id FROM tablelock.tokens t WHERE t.revoked_at IS NULL AND (t.expires_at IS NULL OR t.expires_at > now())
    AND EXISTS (SELECT FROM tablelock.user_roles ur JOIN tablelock.roles r ON r.name = ur.role WHERE ur.email = t.email AND 'admin' = ANY(r.permissions))
LIMIT 2;

-- name: ValidToken :one
-- ValidToken finds a token by its hash or by its id, with its owner's rights.
SELECT t.id, t.email, coalesce(t.last_used_at < now() - interval '1 minute', true)::bool AS unmarked,
    ARRAY(SELECT role FROM tablelock.user_roles ur WHERE ur.email = t.email ORDER BY role)::text[] AS roles,
    ARRAY(SELECT DISTINCT unnest(r.permissions) FROM tablelock.user_roles ur JOIN tablelock.roles r ON r.name = ur.role WHERE ur.email = t.email ORDER BY 1)::text[] AS permissions
FROM tablelock.tokens t WHERE (t.hash = $1 OR t.id = $2) AND t.revoked_at IS NULL AND (t.expires_at IS NULL OR t.expires_at > now());

-- name: MarkTokenUsed :exec
UPDATE tablelock.tokens SET last_used_at = now() WHERE id = $1;

-- name: InsertSignIn :exec
WITH pruned AS (DELETE FROM tablelock.sign_ins WHERE expires_at < now())
INSERT INTO tablelock.sign_ins (hash, is_link, email, token_id, expires_at)
VALUES (@hash, @is_link, @email, nullif(@token_id::text, ''), now() + @lifetime::interval);

-- name: SignIn :one
SELECT email, coalesce(token_id, '')::text AS token_id FROM tablelock.sign_ins WHERE hash = $1 AND NOT is_link AND expires_at > now();

-- name: RedeemLink :one
DELETE FROM tablelock.sign_ins WHERE hash = $1 AND is_link AND expires_at > now() RETURNING email, coalesce(token_id, '')::text AS token_id;

-- name: DeleteSignIn :exec
DELETE FROM tablelock.sign_ins WHERE hash = $1;
