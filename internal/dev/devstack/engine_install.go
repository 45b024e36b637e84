package devstack

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
)

const (
	engineVersion = "26.7.3-stable.1"
	engineLibrary = "libchdb.so"
)

// enginePackage is ClickHouse's own npm package of the engine for one platform.
type enginePackage struct {
	name string
	// integrity is the archive's hash. Where none is pinned, only npm's check
	// against the registry's record applies.
	integrity string
}

var enginePackages = map[string]enginePackage{
	"linux/amd64":  {"@chdb/lib-linux-x64-gnu", "sha512-XP97mMqnc5tZpKQywR8N7cLTsHNiTmHr30pC5mzo3jWmukjKn2IBa60c2B/gWUNcuFjOMjWoorQICCqBVj5wpw=="},
	"linux/arm64":  {name: "@chdb/lib-linux-arm64-gnu"},
	"darwin/amd64": {name: "@chdb/lib-darwin-x64"},
	"darwin/arm64": {name: "@chdb/lib-darwin-arm64"},
}

// installEngine returns the path of the engine's library.
func installEngine(ctx context.Context, progress io.Writer) (string, error) {
	platform := runtime.GOOS + "/" + runtime.GOARCH
	pkg, ok := enginePackages[platform]
	if !ok {
		return "", fmt.Errorf("there is no build to install for %s; put clickhouse on PATH", platform)
	}
	return pkg.install(ctx, progress)
}

func (pkg enginePackage) install(ctx context.Context, progress io.Writer) (string, error) {
	dir, err := install(ctx, progress, "clickhouse-"+engineVersion, func(in installation) error {
		npm, err := npmTool()
		if err != nil {
			return err
		}
		if err := os.Mkdir(in.dir, 0o755); err != nil {
			return err
		}
		if err := in.run(ctx, npm, "pack", "--loglevel=error", "--ignore-scripts", "--pack-destination", in.dir, pkg.name+"@"+engineVersion); err != nil {
			return err
		}
		entries, err := os.ReadDir(in.dir)
		if err != nil || len(entries) != 1 {
			return errors.Join(errors.New("npm did not leave one archive"), err)
		}
		archive := filepath.Join(in.dir, entries[0].Name())
		if err := verify(archive, pkg.integrity); err != nil {
			return err
		}
		return errors.Join(extract(archive, "package/"+engineLibrary, filepath.Join(in.dir, engineLibrary)), os.Remove(archive))
	})
	return filepath.Join(dir, engineLibrary), err
}

func verify(path, integrity string) error {
	if integrity == "" {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	hash := sha512.New()
	if _, err := io.Copy(hash, file); err != nil {
		return err
	}
	if got := "sha512-" + base64.StdEncoding.EncodeToString(hash.Sum(nil)); got != integrity {
		return fmt.Errorf("the archive is not the pinned one: its hash is %s, not %s", got, integrity)
	}
	return nil
}

// extract copies one member of a .tgz archive to the file at target.
func extract(archive, member, target string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	for members := tar.NewReader(unzipped); ; {
		header, err := members.Next()
		if err != nil {
			return fmt.Errorf("find %s in the archive: %w", member, err)
		}
		if header.Name != member {
			continue
		}
		out, err := os.Create(target)
		if err != nil {
			return err
		}
		_, err = io.CopyN(out, members, header.Size)
		return errors.Join(err, out.Sync(), out.Close())
	}
}
