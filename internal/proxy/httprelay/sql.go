package httprelay

import (
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"strings"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/proxy/relay"
)

const parameterPrefix = "param_"

// notSettings are the parameters that mean something else to ClickHouse.
var notSettings = map[string]bool{
	"query": true, "query_id": true, "database": true, "default_format": true, "compress": true, "decompress": true,
	"user": true, "password": true, "role": true, "quota_key": true,
	"session_id": true, "session_timeout": true, "session_check": true, "close_session": true,
	"buffer_size": true, "wait_end_of_query": true, "stacktrace": true, "client_protocol_version": true,
}

// readStatement finds in a request what ClickHouse will. It reads no more of the body than it must.
func readStatement(r *http.Request, params url.Values, body io.Reader) relay.Statement {
	st := relay.Statement{
		Database:   params.Get("database"),
		Parameters: make(map[string]string),
		Settings:   make(map[string]string),
		ReadOnly:   r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodOptions,
	}
	if named := r.Header[databaseHeader]; len(named) > 0 {
		st.Database = named[0]
	}
	for name, values := range params {
		if parameter, ok := strings.CutPrefix(name, parameterPrefix); ok {
			st.Parameters[parameter] = values[0]
		} else if !notSettings[name] {
			st.Settings[name] = values[len(values)-1]
		}
	}
	inURL := params.Get("query")
	switch contentType := r.Header.Get("Content-Type"); {
	case strings.HasPrefix(contentType, "multipart/form-data"):
		st.SQL = strings.Join(params["query"], "")
		st.Partial = readForm(&st, contentType, body) != nil
	case r.Body == http.NoBody:
		st.SQL, st.Partial = relay.ReadSQL(strings.NewReader(inURL))
	default:
		if inURL != "" {
			inURL += "\n"
		}
		plain := decoder{source: body, encoding: r.Header.Get("Content-Encoding"), framed: isTrue(params.Get("decompress"))}
		defer plain.close()
		st.SQL, st.Partial = relay.ReadSQL(io.MultiReader(strings.NewReader(inURL), &plain))
	}
	// Another path can be a handler whose SQL is in ClickHouse's configuration.
	if path := r.URL.Path; path != "" && path != "/" && path != "/query" && !st.ReadOnly {
		st.Partial = true
	}
	return st
}

var errTooLong = errors.New("the form's fields are too long")

// readForm adds a form's fields to the statement. They can come after any number of files.
func readForm(st *relay.Statement, contentType string, body io.Reader) error {
	_, attributes, err := mime.ParseMediaType(contentType)
	if err != nil {
		return err
	}
	form := multipart.NewReader(body, attributes["boundary"])
	for room := int64(relay.MaxSQL); ; {
		part, err := form.NextRawPart()
		if err == io.EOF { //nolint:errorlint // A wrapped EOF means that the form was cut short.
			return nil
		} else if err != nil {
			return err
		}
		_, attributes, err := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		if err != nil {
			return err
		}
		name := attributes["name"]
		parameter, isParameter := strings.CutPrefix(name, parameterPrefix)
		if _, isFile := attributes["filename"]; isFile || name != "query" && !isParameter {
			continue
		}
		value, err := io.ReadAll(io.LimitReader(part, room))
		if _, known := st.Parameters[parameter]; !isParameter {
			st.SQL += string(value)
		} else if !known {
			st.Parameters[parameter] = string(value)
		}
		// Each field costs something, so that there cannot be a million.
		if room -= int64(len(name) + len(value) + 256); err != nil || room <= 0 {
			return errors.Join(err, errTooLong)
		}
	}
}

// decoder decompresses a body. It touches the body only if it is read, since the URL often says enough.
type decoder struct {
	source   io.Reader
	encoding string
	framed   bool

	plain  io.Reader
	frames *relay.Frames
}

func (d *decoder) Read(p []byte) (int, error) {
	if d.plain == nil {
		plain, err := clickhouse.Decompressed(d.encoding, d.source)
		if err != nil {
			return 0, err
		}
		if d.plain = plain; d.framed {
			d.frames = relay.NewFrames(plain, clickhouse.MaxWindow)
			d.plain = d.frames
		}
	}
	return d.plain.Read(p)
}

func (d *decoder) close() {
	if d.frames != nil {
		d.frames.Close()
	}
}
