package relay

import (
	"bytes"
	"crypto/rand"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestASpoolIsAQueue(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	rapid.Check(t, func(t *rapid.T) {
		var s Spool
		var model bytes.Buffer
		for _, size := range rapid.SliceOfN(rapid.IntRange(-SpoolInMemory, SpoolInMemory), 0, 20).Draw(t, "writes and reads") {
			data := make([]byte, max(size, -size))
			if size > 0 {
				_, _ = rand.Read(data)
				_, err := io.MultiWriter(&s, &model).Write(data)
				require.NoError(t, err)
			} else {
				n, _ := io.ReadFull(&s, data)
				require.True(t, bytes.Equal(model.Next(len(data)), data[:n]))
			}
			require.EqualValues(t, model.Len(), s.Len())
		}
		files, _ := os.ReadDir(dir)
		require.Empty(t, files)
		s.Reset()
		require.Zero(t, spooled.Load())
	})
}

func TestSpoolsShareALimit(t *testing.T) {
	var large, small Spool
	defer large.Reset()
	_, err := large.Write(make([]byte, SpoolInMemory+1))
	require.NoError(t, err)
	assert.False(t, large.Full())
	spooled.Add(maxSpooled)
	defer spooled.Add(-maxSpooled)
	assert.True(t, large.Full())
	assert.False(t, small.Full())
}

func TestASpoolWithoutADiskSaysSo(t *testing.T) {
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
	_, err := new(Spool).Write(make([]byte, SpoolInMemory+1))
	assert.ErrorContains(t, err, "cannot keep the statement's data")
	assert.Equal(t, http.StatusServiceUnavailable, Refusal(err).Status)
}
