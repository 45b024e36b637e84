package devstack

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"
)

const (
	// CacheVar overrides the folder that programs are installed into.
	CacheVar = "TABLELOCK_CACHE_DIR"
	// PinnedVar, when set to 1, uses the pinned versions even where others are installed.
	PinnedVar = "TABLELOCK_PINNED"
)

// CacheDir returns the folder that programs are installed into.
func CacheDir() (string, error) {
	if dir := os.Getenv(CacheVar); dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("%w; set %s to a folder for installed programs", err, CacheVar)
	}
	return filepath.Join(dir, "tablelock"), nil
}

// installation is one folder of the cache being filled.
type installation struct {
	dir  string
	lock *os.File
}

// run runs an installer. It shares the lock, so that a second install cannot
// begin while the installer of a killed process is still ending.
func (in installation) run(ctx context.Context, args ...string) error {
	return program{Args: args, Dir: filepath.Dir(in.dir)}.run(ctx, in.dir+".log", in.lock)
}

// install returns the cache's folder of that name, calling fill first unless an
// earlier fill finished. The folder is filled in place, since a conda
// environment cannot be moved.
func install(ctx context.Context, progress io.Writer, name string, fill func(installation) error) (string, error) {
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, name)
	marker := filepath.Join(dir, ".installed")
	if exists(marker) {
		return dir, nil
	}
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", fmt.Errorf("%w; set %s to a folder that you can write", err, CacheVar)
	}
	held, err := lock(ctx, dir+".lock", func() { fmt.Fprintf(progress, "Waiting for another install of %s\n", name) })
	if err != nil {
		return "", err
	}
	defer held.Close()
	if exists(marker) {
		return dir, nil
	}
	if err := errors.Join(os.RemoveAll(dir), os.RemoveAll(dir+".log")); err != nil {
		return "", err
	}
	started := time.Now()
	fmt.Fprintf(progress, "Installing %s into %s (once only)\n", name, cache)
	stop := every(10*time.Second, func() {
		fmt.Fprintf(progress, "Still installing %s (%.0f s)\n", name, time.Since(started).Seconds())
	})
	err = fill(installation{dir: dir, lock: held})
	stop()
	if err != nil {
		return "", fmt.Errorf("cannot install %s: %w", name, errors.Join(err, os.RemoveAll(dir)))
	}
	fmt.Fprintf(progress, "Installed %s in %.0f s\n", name, time.Since(started).Seconds())
	return dir, WriteFile(marker, nil)
}

// every calls f at each interval until stop, which waits for a call in progress.
func every(interval time.Duration, f func()) (stop func()) {
	quit := make(chan struct{})
	go func() {
		for {
			select {
			case <-quit:
				return
			case <-time.After(interval):
				f()
			}
		}
	}()
	return func() { quit <- struct{}{} }
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// firstOnPath returns the path of the first of these programs that is installed, or "".
func firstOnPath(names ...string) string {
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	return ""
}

func condaTool() string { return firstOnPath("micromamba", "mamba", "conda") }

var errNoConda = errors.New("none of micromamba, mamba and conda is on PATH")

func (in installation) conda(ctx context.Context, specs ...string) error {
	tool := condaTool()
	if tool == "" {
		return errNoConda
	}
	return in.run(ctx, append([]string{tool, "create", "--yes", "--quiet", "--prefix", in.dir, "--override-channels", "-c", "conda-forge"}, specs...)...)
}

func npmTool() (string, error) {
	if npm := firstOnPath("npm"); npm != "" {
		return npm, nil
	}
	return "", fmt.Errorf("npm is not on PATH; %s", fix(npmPackage))
}

// CondaEnv returns a conda environment with these conda-forge packages, creating it on first use.
func CondaEnv(ctx context.Context, progress io.Writer, name string, specs ...string) (string, error) {
	return install(ctx, progress, keyed(name, specs), func(in installation) error { return in.conda(ctx, specs...) })
}

// NPM returns a folder whose node_modules has these packages, creating it on first use.
func NPM(ctx context.Context, progress io.Writer, name string, packages ...string) (string, error) {
	return install(ctx, progress, keyed(name, packages), func(in installation) error {
		npm, err := npmTool()
		if err != nil {
			return err
		}
		return in.run(ctx, append([]string{npm, "install", "--prefix", in.dir, "--ignore-scripts", "--no-audit", "--no-fund"}, packages...)...)
	})
}

// GoProgram returns a folder with the command at "package@version", built with these tags on first use.
func GoProgram(ctx context.Context, progress io.Writer, name, command, tags string) (string, error) {
	return install(ctx, progress, keyed(name, []string{command, tags}), func(in installation) error {
		return in.run(ctx, "env", "GOBIN="+in.dir, "go", "install", "-tags", tags, command)
	})
}

// keyed gives each list of packages a folder of its own.
func keyed(name string, packages []string) string {
	sum := sha256.Sum256([]byte(strings.Join(packages, "\n")))
	return fmt.Sprintf("%s-%x", name, sum[:4])
}

// systemPackage is a package's name under each package manager.
type systemPackage map[string]string

var (
	npmPackage      = systemPackage{"brew": "node", "apt-get": "npm", "dnf": "npm", "pacman": "npm", "zypper": "npm"}
	postgresPackage = systemPackage{"brew": "postgresql@18", "apt-get": "postgresql", "dnf": "postgresql-server", "pacman": "postgresql", "zypper": "postgresql-server"}
)

// fix names the command that installs a package on this system.
func fix(p systemPackage) string {
	if runtime.GOOS == "darwin" {
		return "to fix that, run: brew install " + p["brew"]
	}
	sudo := "sudo "
	if os.Geteuid() == 0 {
		sudo = ""
	}
	for _, m := range [][2]string{{"apt-get", "install -y"}, {"dnf", "install -y"}, {"pacman", "-S"}, {"zypper", "install -y"}} {
		if firstOnPath(m[0]) != "" {
			return fmt.Sprintf("to fix that, run: %s%s %s %s", sudo, m[0], m[1], p[m[0]])
		}
	}
	return "to fix that, install " + p["apt-get"] + " with this system's package manager"
}

var versionPattern = regexp.MustCompile(`(\d+)\.(\d+)`)

// version is a program's major and minor version. Zero means that it is absent or does not run.
type version struct{ major, minor int }

func (v version) atLeast(major, minor int) bool {
	return v.major > major || v.major == major && v.minor >= minor
}

// installedVersion asks a program that the user installed for its version.
func installedVersion(ctx context.Context, path string) version {
	if path == "" || os.Getenv(PinnedVar) == "1" {
		return version{}
	}
	out, err := exec.CommandContext(ctx, path, "--version").Output()
	m := versionPattern.FindSubmatch(out)
	if err != nil || m == nil {
		return version{}
	}
	// The pattern admits only digits.
	major, _ := strconv.Atoi(string(m[1]))
	minor, _ := strconv.Atoi(string(m[2]))
	return version{major, minor}
}
