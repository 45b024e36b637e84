package devstack

import (
	"context"
	"io"
	"os"
	"path/filepath"
)

// Debian returns a folder into which these packages are unpacked, with those of their
// dependencies that the machine lacks. It needs no root, and starts none of their services.
func Debian(ctx context.Context, progress io.Writer, name string, packages ...string) (string, error) {
	return install(ctx, progress, keyed(name, packages), func(in installation) error {
		lists, archives := filepath.Join(in.dir, "apt", "lists"), filepath.Join(in.dir, "apt", "archives")
		for _, dir := range []string{lists, archives} {
			if err := os.MkdirAll(filepath.Join(dir, "partial"), 0o755); err != nil {
				return err
			}
		}
		apt := func(args ...string) error {
			return in.run(ctx, append([]string{"apt-get", "-qq", "-o", "Debug::NoLocking=1", "-o", "Dir::Cache=" + filepath.Dir(archives)}, args...)...)
		}
		download := append([]string{"install", "--yes", "--download-only", "--reinstall", "--no-install-recommends"}, packages...)
		if apt(download...) != nil {
			// The machine's lists of packages are missing or old.
			ownLists := []string{"-o", "Dir::State::Lists=" + lists}
			if err := apt(append(ownLists, "update")...); err != nil {
				return err
			}
			if err := apt(append(ownLists, download...)...); err != nil {
				return err
			}
		}
		files, _ := filepath.Glob(filepath.Join(archives, "*.deb")) // The pattern is well formed.
		for _, file := range files {
			if err := in.run(ctx, "dpkg-deb", "--extract", file, in.dir); err != nil {
				return err
			}
		}
		return os.RemoveAll(filepath.Dir(archives))
	})
}
