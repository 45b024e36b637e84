-- For sqlc only. postgres.Open creates the schema before it runs the migrations.
CREATE SCHEMA tablelock;
