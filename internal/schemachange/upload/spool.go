package upload

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/url"
	"os"
	"slices"
)

// spool stages rows in a file of this process. ClickHouse first sees them when they are inserted.
type spool struct {
	connection
	table   *table
	file    *os.File
	columns []*column
}

func newSpool(conn connection, t *table) (*spool, error) {
	file, err := os.CreateTemp("", "tablelock-upload-")
	if err != nil {
		return nil, fmt.Errorf("the server cannot keep the rows while it checks them: %w", err)
	}
	// Without a name it goes even if this process is killed. Windows refuses, and discard removes it.
	_ = os.Remove(file.Name())
	return &spool{connection: conn, table: t, file: file}, nil
}

func (s *spool) fill(ctx context.Context, file *encoder) (err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if s.columns, err = file.open(ctx); err != nil {
		return err
	}
	return file.writeTo(s.file, false)
}

// check cannot know what ClickHouse will add. If that may be now(), the rows count as new.
func (s *spool) check(context.Context) (string, error) {
	if slices.ContainsFunc(s.table.columns, (*column).computed) {
		return rand.Text(), nil
	}
	return "", nil
}

func (s *spool) commit(ctx context.Context, settings url.Values) error {
	if _, err := s.file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return mayBePartial(s.exec(ctx, forRows(settings), insertRows(s.table.SQL(), nameList(s.columns)), s.file), s.table)
}

func (s *spool) discard(context.Context) {
	_ = s.file.Close()
	_ = os.Remove(s.file.Name())
}
