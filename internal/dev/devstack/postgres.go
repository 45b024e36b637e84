package devstack

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	postgresMajor   = 18
	postgresVersion = "18.6"
	// oldestPostgres is the first with idle_session_timeout, which frees a frozen sender's lock.
	oldestPostgres = 14
)

func (s *Stack) addPostgres() error {
	port, err := s.port("postgres", 5432)
	if err != nil {
		return err
	}
	s.DatabaseURL = (&url.URL{
		Scheme: "postgres", User: url.UserPassword(userName, s.folder.PostgresPassword),
		Host: address(port), Path: "/postgres", RawQuery: "sslmode=disable",
	}).String()
	s.Postgres = s.add(&Service{
		name:     "PostgreSQL",
		shutdown: syscall.SIGINT, // does not wait for clients
		prepare:  func(ctx context.Context) (program, error) { return s.preparePostgres(ctx, port) },
		answers: func(ctx context.Context) error {
			conn, err := pgconn.Connect(ctx, s.DatabaseURL)
			if err != nil {
				return err
			}
			return conn.Close(ctx)
		},
	})
	return nil
}

func (s *Stack) preparePostgres(ctx context.Context, port int) (program, error) {
	home := s.folder.join("postgresql")
	data := filepath.Join(home, "data")
	text, _ := os.ReadFile(filepath.Join(data, "PG_VERSION")) // absent before the first start
	major, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	bin, err := s.findPostgres(ctx, major)
	if err != nil {
		return program{}, err
	}
	// SIGQUIT is PostgreSQL's own crash: unlike SIGKILL it also ends the
	// backends, which leave the process group, and frees shared memory.
	p := program{Dir: home, Env: environ("PG"), Crash: syscall.SIGQUIT}
	if p.Owner, err = ownerFor(bin, s.folder.path); err != nil {
		return program{}, err
	}
	if !exists(data) {
		if err := s.initPostgres(ctx, p, bin, data); err != nil {
			return program{}, err
		}
	}
	// This stack holds the folder, so the file is a leftover, and after a reboot
	// its process id may belong to something else.
	if err := os.RemoveAll(filepath.Join(data, "postmaster.pid")); err != nil {
		return program{}, err
	}
	p.Args = []string{
		filepath.Join(bin, "postgres"), "-D", data, "-p", strconv.Itoa(port),
		"--listen_addresses=" + loopback, "--unix_socket_directories=", "--max_connections=600", "--jit=off",
	}
	if s.throwaway() {
		p.Args = append(p.Args, "--fsync=off", "--full_page_writes=off")
	}
	return p, nil
}

// initPostgres creates the data folder under another name first, so that an
// interrupted start leaves nothing that looks finished.
func (s *Stack) initPostgres(ctx context.Context, p program, bin, data string) error {
	fresh, password := data+".new", filepath.Join(p.Dir, "password")
	if err := errors.Join(os.RemoveAll(fresh), os.MkdirAll(p.Dir, 0o700)); err != nil {
		return err
	}
	if err := errors.Join(WriteFile(password, []byte(s.folder.PostgresPassword)), p.Owner.give(p.Dir), p.Owner.give(password)); err != nil {
		return err
	}
	p.Args = []string{
		filepath.Join(bin, "initdb"), "-D", fresh, "--username", userName, "--pwfile", password,
		"--auth=scram-sha-256", "--encoding=UTF8", "--locale=C",
	}
	if s.throwaway() {
		p.Args = append(p.Args, "--no-sync")
	}
	if err := p.run(ctx, s.Postgres.LogPath(), s.folder.lock); err != nil {
		return err
	}
	return errors.Join(os.Remove(password), os.Rename(fresh, data))
}

// findPostgres returns the folder of PostgreSQL's programs. Data can be read
// only by the major version that wrote it; major is 0 when there is none yet.
func (s *Stack) findPostgres(ctx context.Context, major int) (string, error) {
	candidates := []string{firstOnPath("postgres")}
	for _, pattern := range []string{"/usr/lib/postgresql/*", "/usr/pgsql-*", "/opt/homebrew/opt/postgresql@*", "/usr/local/opt/postgresql@*"} {
		found, _ := filepath.Glob(pattern + "/bin/postgres") // the patterns are well formed
		slices.Reverse(found)
		candidates = append(candidates, found...)
	}
	for _, path := range candidates {
		v := installedVersion(ctx, path)
		if v.major < oldestPostgres || major != 0 && v.major != major {
			continue
		}
		if path, err := filepath.EvalSymlinks(path); err == nil && exists(filepath.Join(filepath.Dir(path), "initdb")) {
			return filepath.Dir(path), nil
		}
	}
	if major != 0 && major != postgresMajor {
		return "", fmt.Errorf("the data in %s needs PostgreSQL %d; install that version, or choose another folder with --dir", s.folder.path, major)
	}
	dir, err := install(ctx, s.opts.Progress, "postgresql-"+postgresVersion, func(in installation) error {
		return in.conda(ctx, "postgresql="+postgresVersion)
	})
	if err != nil {
		return "", fmt.Errorf("%w; %s", err, fix(postgresPackage))
	}
	return filepath.Join(dir, "bin"), nil
}
