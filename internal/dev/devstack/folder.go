package devstack

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

// folderFormat rises when a folder written by this version would be misread by an older one.
const folderFormat = 1

const (
	stateFile = "stack.json"
	lockFile  = "stack.lock"
	envFile   = "env"
)

// state is what a stack remembers between runs.
type state struct {
	Format             int            `json:"format"`
	PostgresPassword   string         `json:"postgres_password"`
	ClickHousePassword string         `json:"clickhouse_password"`
	Ports              map[string]int `json:"ports"`
}

// folder is a stack's data folder, held by one stack at a time.
type folder struct {
	state
	path string
	// lock is inherited by every guard, so the folder stays taken until the
	// last service of a killed stack has gone.
	lock *os.File
	// janitor removes a throwaway folder, or another's env file, when the stack ends.
	janitor *child
}

func openFolder(ctx context.Context, dir string) (_ *folder, err error) {
	f := &folder{}
	throwaway := dir == ""
	if throwaway {
		if dir, err = os.MkdirTemp("", "tablelock-"); err != nil {
			return nil, err
		}
		if err := os.Chmod(dir, passable); err != nil {
			return nil, err
		}
	}
	if f.path, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(f.path, passable); err != nil {
		return nil, lockengine.Errorf(lockengine.Invalid, "cannot use %s as the data folder: %v", dir, err)
	}
	wait, cancel := context.WithTimeout(ctx, crashGrace+time.Second)
	defer cancel()
	if f.lock, err = lock(wait, f.join(lockFile), func() {}); errors.Is(err, context.DeadlineExceeded) {
		return nil, lockengine.Errorf(lockengine.Conflict, "another stack is running in %s; stop it, or choose another folder with --dir", dir)
	} else if err != nil {
		return nil, err
	}
	if err = f.load(); err == nil && throwaway {
		f.janitor, err = startChild(assignment{Remove: f.path}, os.Environ(), nil, nil)
	} else if err == nil {
		f.janitor, err = startChild(assignment{Retract: f.join(envFile)}, os.Environ(), nil, f.lock)
	}
	if err != nil {
		return nil, errors.Join(err, f.close())
	}
	return f, nil
}

// passable lets PostgreSQL, which will not run as root, reach its own subfolder.
// Everything inside is private.
const passable = 0o711

func (f *folder) join(elem ...string) string {
	return filepath.Join(append([]string{f.path}, elem...)...)
}

func (f *folder) load() error {
	path := f.join(stateFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		for _, name := range []string{envFile, "token", "postgresql", "clickhouse", "temporal"} {
			if exists(f.join(name)) {
				return lockengine.Errorf(lockengine.Invalid, "%s would be overwritten, and has no %s beside it; choose another folder with --dir", f.join(name), stateFile)
			}
		}
		f.state = state{Format: folderFormat, PostgresPassword: rand.Text(), ClickHousePassword: rand.Text(), Ports: map[string]int{}}
		return nil
	} else if err != nil {
		return err
	}
	err = json.Unmarshal(data, &f.state)
	if f.Format > folderFormat {
		return lockengine.Errorf(lockengine.Invalid,
			"%s has format %d, and this tablelock reads format %d; upgrade tablelock, or choose another folder with --dir", f.path, f.Format, folderFormat)
	}
	if err != nil || f.Format < 1 || f.PostgresPassword == "" || f.ClickHousePassword == "" || f.Ports == nil {
		return lockengine.Errorf(lockengine.Invalid, "%s is damaged or is not tablelock's; restore it, or choose another folder with --dir", path)
	}
	// After a power cut, it would announce a stack that is not ready.
	return os.RemoveAll(f.join(envFile))
}

func (f *folder) save() error {
	data, err := json.MarshalIndent(f.state, "", "  ")
	if err != nil {
		return err
	}
	return WriteFile(f.join(stateFile), append(data, '\n'))
}

func (f *folder) close() error {
	if f.lock == nil {
		return nil
	}
	err := f.lock.Close()
	f.lock = nil
	if f.janitor != nil {
		err = errors.Join(err, f.janitor.abandon())
	}
	return err
}

// WriteFile makes a file appear whole, readable only by its owner.
func WriteFile(path string, data []byte) error {
	tmp, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-*")
	if err != nil {
		return err
	}
	defer os.Remove(tmp.Name())
	_, err = tmp.Write(data)
	if err := errors.Join(err, tmp.Sync(), tmp.Close()); err != nil {
		return err
	}
	return os.Rename(tmp.Name(), path)
}

// lock takes the file lock at path, calling waiting once if it is taken. The
// lock ends when every process that has the returned file has closed it.
func lock(ctx context.Context, path string, waiting func()) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	for first := true; ; first = false {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return file, nil
		}
		if errors.Is(err, syscall.EWOULDBLOCK) {
			if first {
				waiting()
			}
			task.Sleep(ctx, pollEvery)
			err = ctx.Err()
		}
		if err != nil {
			return nil, errors.Join(fmt.Errorf("lock %s: %w", path, err), file.Close())
		}
	}
}

// pause waits between two polls.
const pollEvery = 50 * time.Millisecond
