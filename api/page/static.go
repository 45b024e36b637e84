package page

import (
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"io/fs"
	"net/http"
	"sync"
)

//go:embed static
var static embed.FS

// staticVersion changes with any static file, so that browsers may keep them for good.
var staticVersion = sync.OnceValue(func() string {
	sum := sha256.New()
	_ = fs.WalkDir(static, ".", func(path string, _ fs.DirEntry, _ error) error {
		content, _ := static.ReadFile(path) // Only folders fail.
		sum.Write(content)
		return nil
	})
	return hex.EncodeToString(sum.Sum(nil)[:6])
})

// asset has the version in its path, where a script's relative imports inherit it.
func asset(name string) string { return "/static/" + staticVersion() + "/" + name }

func serveStatic(w http.ResponseWriter, r *http.Request) {
	name := "static/" + r.PathValue("name")
	if file, err := fs.Stat(static, name); err != nil || file.IsDir() {
		http.NotFound(w, r)
		return
	}
	// During an upgrade, a page from one version may ask a server of another.
	if r.PathValue("version") == staticVersion() {
		w.Header().Set("Cache-Control", "public, max-age=31536000, immutable")
	}
	http.ServeFileFS(w, r, static, name)
}
