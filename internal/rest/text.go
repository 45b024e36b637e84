package rest

import (
	"bytes"
	"io"
	"net/http"
	"regexp"
	"strings"

	"github.com/tablelock/tablelock/lockengine"
)

// replaced finds the field in which encoding/json has replaced a byte that is not
// UTF-8. It writes those as an escape, and the character U+FFFD itself as it is.
var replaced = regexp.MustCompile(`"(\w+)":\[?(?:"(?:[^"\\]|\\.)*",)*"(?:[^"\\]|\\.)*?\\ufffd`)

// checkText refuses a body that no longer says what its caller wrote: two names
// would become one, and SQL would store other values. Calls on a lease go
// through regardless, since a release must not fail over its message.
func checkText(req *http.Request) error {
	if req.GetBody == nil || req.Header.Get("Content-Type") != "application/json" || strings.Contains(req.URL.Path, BasePath+"/leases/") {
		return nil
	}
	body, err := req.GetBody()
	if err != nil {
		return err
	}
	text, err := io.ReadAll(body)
	if err != nil || !bytes.Contains(text, []byte(`\ufffd`)) {
		return err
	}
	if match := replaced.FindSubmatch(text); match != nil {
		return lockengine.Errorf(lockengine.Invalid, "the %s is not UTF-8 text; give it as UTF-8", match[1])
	}
	return nil
}
