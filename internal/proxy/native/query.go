package native

import (
	"encoding/binary"
	"io"
	"maps"
	"slices"

	"github.com/tablelock/tablelock/internal/proxy/relay"
)

// maxSettingsBytes bounds a query's settings, and separately its parameters.
const maxSettingsBytes = 4 << 20

// stageComplete asks for a query's final result.
const stageComplete = 2

// query is a Query packet up to its SQL.
type query struct {
	id string
	// clientInfo is kept as it came.
	clientInfo []byte
	settings   []setting
	secret     string
	stage      uint64
	compressed bool
}

type setting struct {
	name  string
	flags uint64
	value string
}

// readQuery reads a Query packet. Its SQL, which may hold any number of rows, and its parameters go to rest.
func (s *stream) readQuery(revision uint64, rest io.Writer) (q query, st relay.Statement) {
	s.copyTo(io.Discard)
	s.byte()
	q.id = s.string()
	q.clientInfo = s.capture(func() { s.skipClientInfo(revision) })
	q.settings = s.readSettings()
	if revision >= withInterserverSecret {
		q.secret = s.string()
	}
	q.stage, q.compressed = s.uvarint(), s.uvarint() != 0

	s.copyTo(rest)
	size := s.uvarint()
	if size > relay.MaxSpool {
		s.malformed("the statement has %d bytes, and the limit is %d; send its rows as a batch", size, relay.MaxSpool)
		return q, st
	}
	sql := io.LimitedReader{R: s, N: int64(size)}
	st.SQL, st.Partial = relay.ReadSQL(&sql)
	s.skip(uint64(sql.N), 1)
	st.Settings, st.Parameters = make(map[string]string), make(map[string]string)
	for _, each := range q.settings {
		st.Settings[each.name] = each.value
	}
	if revision >= withParameters {
		for _, each := range s.readSettings() {
			st.Parameters[each.name] = unquote(each.value)
		}
	}
	s.copyTo(io.Discard)
	return q, st
}

func (r *reader) skipClientInfo(revision uint64) {
	const noQuery, overTCP, overHTTP = 0, 1, 2
	// Unlike skipStrings this limits their sizes, since the caller keeps them.
	texts := func(n int) {
		for range n {
			r.string()
		}
	}
	if r.byte() == noQuery {
		return
	}
	texts(3) // The initial user, query id and address.
	if revision >= withStartTime {
		r.skip(1, 8)
	}
	via := r.byte()
	switch via {
	case overTCP:
		texts(3) // The client's user, host and name.
		r.skipUvarints(3)
	case overHTTP:
		r.byte() // The method.
		texts(1) // The user agent.
		if revision >= withForwardedFor {
			texts(1)
		}
		if revision >= withReferer {
			texts(1)
		}
	}
	texts(1) // The quota key.
	if revision >= withDistributedDepth {
		r.uvarint()
	}
	if via == overTCP {
		r.uvarint() // The client's patch version.
	}
	if revision >= withOpenTelemetry && r.byte() != 0 {
		r.skip(1, 16+8)
		texts(1)
		r.byte()
	}
	if revision >= withParallelReplicas {
		r.skipUvarints(3)
	}
}

func (r *reader) readSettings() (all []setting) {
	const overhead = 64
	for size := 0; r.err == nil; {
		name := r.string()
		if name == "" {
			break
		}
		each := setting{name, r.uvarint(), r.string()}
		all = append(all, each)
		if size += overhead + len(name) + len(each.value); size > maxSettingsBytes {
			r.malformed("the statement's settings or parameters pass the limit of %d bytes", maxSettingsBytes)
		}
	}
	return all
}

// unquote returns a parameter as an HTTP client would write it.
func unquote(value string) string {
	if len(value) < 2 || value[0] != '\'' {
		return value
	}
	return relay.Unescape(value[1 : len(value)-1])
}

// set replaces or adds settings.
func (q *query) set(settings map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		q.unset(name)
		q.settings = append(q.settings, setting{name: name, value: settings[name]})
	}
}

func (q *query) unset(name string) {
	q.settings = slices.DeleteFunc(q.settings, func(s setting) bool { return s.name == name })
}

// encode returns the packet up to its SQL.
func (q *query) encode(revision uint64) []byte {
	b := append(appendString(append(make([]byte, 0, 1024), clientQuery), q.id), q.clientInfo...)
	for _, s := range q.settings {
		b = appendString(binary.AppendUvarint(appendString(b, s.name), s.flags), s.value)
	}
	if b = append(b, 0); revision >= withInterserverSecret {
		b = appendString(b, q.secret)
	}
	if b = binary.AppendUvarint(b, q.stage); q.compressed {
		return append(b, 1)
	}
	return append(b, 0)
}

// appendSQL completes a Query packet that has no parameters.
func appendSQL(b []byte, sql string, revision uint64) []byte {
	if b = appendString(b, sql); revision >= withParameters {
		return append(b, 0)
	}
	return b
}
