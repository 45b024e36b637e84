// Package xmldoc reads untrusted XML into a small tree, and edits it without
// disturbing any other byte. It never fetches or expands an entity.
package xmldoc

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding"

	"github.com/tablelock/tablelock/lockengine"
)

// Limits on one document.
const (
	MaxBytes    = 32 << 20
	MaxDepth    = 200
	MaxElements = 1_000_000
)

// Secret matches the names of elements and variables whose values must not be printed.
var Secret = regexp.MustCompile(`(?i)passw|passphrase|pwd|secret|token|credential|(^|[^a-z])pass($|[^a-z])`)

// Error says why a document was refused. It never quotes the document's text.
type Error struct {
	Code   lockengine.Code
	Line   int // 0 if the fault is not on one line
	Reason string
}

func (e *Error) Error() string { return e.Reason }

// Span is a range of offsets in Document.Text.
type Span struct{ Start, End int }

// Element is one element. Its methods accept a nil receiver, which is an absent element.
type Element struct {
	Name     string // without its namespace prefix
	Text     string // untrimmed, and empty if there are children
	Children []*Element
	Line     int
	Outer    Span // with the tags
	Inner    Span // without them
}

// Document is a parsed file.
type Document struct {
	Root *Element
	Text []byte // the file as UTF-8, without a byte order mark

	raw      []byte
	mark     int // length of the byte order mark
	encoding encoding.Encoding
}

// All returns the elements at a slash-separated path of direct children.
func (e *Element) All(path string) []*Element {
	if e == nil {
		return nil
	}
	name, rest, deeper := strings.Cut(path, "/")
	var found []*Element
	for _, child := range e.Children {
		switch {
		case child.Name != name:
		case deeper:
			found = append(found, child.All(rest)...)
		default:
			found = append(found, child)
		}
	}
	return found
}

// First returns the first element at path, or nil.
func (e *Element) First(path string) *Element {
	if found := e.All(path); len(found) > 0 {
		return found[0]
	}
	return nil
}

// Raw returns the untrimmed text at path. Step names may end in spaces.
func (e *Element) Raw(path string) string {
	if found := e.First(path); found != nil {
		return found.Text
	}
	return ""
}

// Value returns the trimmed text at path.
func (e *Element) Value(path string) string { return strings.TrimSpace(e.Raw(path)) }

// Contains reports whether e or any element below it satisfies match.
func (e *Element) Contains(match func(*Element) bool) bool {
	return e != nil && (match(e) || slices.ContainsFunc(e.Children, func(c *Element) bool { return c.Contains(match) }))
}

// Format is the kind of document that is expected.
type Format struct {
	Roots []string
	// Otherwise is the reason given for a file of another kind, whether or not it is XML.
	Otherwise string
}

// Parse reads a document. Its error is an *Error.
func Parse(raw []byte, format Format) (*Document, error) {
	if len(raw) > MaxBytes {
		return nil, &Error{Code: lockengine.TooLarge, Reason: fmt.Sprintf("the file is larger than %d MiB", MaxBytes>>20)}
	}
	doc := &Document{raw: raw}
	if err := doc.decode(); err != nil {
		return nil, err
	}
	// Stray text before a declaration is damage to XML, and is reported as that.
	if text := bytes.TrimSpace(doc.Text); len(text) > 0 && text[0] != '<' && !bytes.Contains(text, []byte("<?xml")) {
		return nil, &Error{Code: lockengine.Invalid, Reason: format.Otherwise}
	}
	p := parser{format: format, decoder: xml.NewDecoder(bytes.NewReader(withoutBareCR(doc.Text)))}
	p.decoder.CharsetReader = func(_ string, decoded io.Reader) (io.Reader, error) { return decoded, nil }
	if err := p.run(); err != nil {
		return nil, err
	}
	doc.Root = p.root
	return doc, nil
}

// withoutBareCR turns each lone CR into LF, as XML does, because the decoder counts only LF as a line end. No offset moves.
func withoutBareCR(text []byte) []byte {
	if bytes.Count(text, []byte("\r")) == bytes.Count(text, []byte("\r\n")) {
		return text
	}
	text = bytes.Clone(text)
	for i, c := range text {
		if c == '\r' && !bytes.HasPrefix(text[i:], []byte("\r\n")) {
			text[i] = '\n'
		}
	}
	return text
}

type parser struct {
	format   Format
	decoder  *xml.Decoder
	root     *Element
	open     []*Element
	text     []byte
	elements int
}

func (p *parser) run() error {
	for {
		start := int(p.decoder.InputOffset())
		token, err := p.decoder.Token()
		switch {
		case errors.Is(err, io.EOF) && p.root == nil:
			return p.malformed("there is no root element, so it is " + p.format.Otherwise)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return p.malformed(p.describe(err))
		}
		if err := p.take(token, Span{start, int(p.decoder.InputOffset())}); err != nil {
			return err
		}
	}
}

func (p *parser) take(token xml.Token, at Span) error {
	switch t := token.(type) {
	case xml.StartElement:
		return p.start(t.Name.Local, at)
	case xml.EndElement:
		e := p.open[len(p.open)-1]
		p.open = p.open[:len(p.open)-1]
		e.Inner.End, e.Outer.End = at.Start, at.End
		if len(e.Children) == 0 {
			e.Text = string(p.text)
		}
	case xml.CharData:
		if len(p.open) == 0 && len(bytes.TrimSpace(t)) > 0 {
			return p.malformed("there is text outside the root element")
		}
		p.text = append(p.text, t...)
	case xml.ProcInst:
		if t.Target == "xml" && at.Start > 0 {
			return p.malformed("the <?xml?> declaration must be the first thing in the file")
		}
	}
	return nil
}

func (p *parser) start(name string, at Span) error {
	line, _ := p.decoder.InputPos()
	e := &Element{Name: name, Line: line, Outer: at, Inner: Span{Start: at.End}}
	p.elements++
	switch {
	case len(p.open) >= MaxDepth:
		return &Error{lockengine.TooLarge, line, fmt.Sprintf("elements are nested more than %d deep", MaxDepth)}
	case p.elements > MaxElements:
		return &Error{lockengine.TooLarge, line, fmt.Sprintf("the file has more than %d elements", MaxElements)}
	case len(p.open) > 0:
		parent := p.open[len(p.open)-1]
		parent.Children = append(parent.Children, e)
	case p.root != nil:
		return p.malformed("there is a second root element")
	case !slices.Contains(p.format.Roots, name):
		return &Error{lockengine.Invalid, line, p.format.Otherwise}
	default:
		p.root = e
	}
	p.open, p.text = append(p.open, e), p.text[:0]
	return nil
}

// describe words a decoder's error. The decoder quotes what follows a stray &
// or <, which in a password or a JDBC address is part of the secret, so its
// own words are never passed on.
func (p *parser) describe(err error) string {
	message := err.Error()
	switch {
	case strings.Contains(message, "entity"):
		return "an & starts no standard entity (write it as &amp;; custom entities are never expanded)"
	case strings.Contains(message, "invalid UTF-8"):
		return "the text is not UTF-8; name its encoding in the <?xml?> declaration"
	case strings.Contains(message, "unexpected EOF"):
		return "the file ends before its elements are closed"
	case strings.Contains(message, "illegal character"):
		return "there is a control character that XML does not allow"
	case strings.Contains(message, "unsupported version"):
		return "only XML 1.0 is read"
	case strings.Contains(message, "closed by") && len(p.open) > 0:
		return fmt.Sprintf("this end tag does not match the start tag on line %d", p.open[len(p.open)-1].Line)
	default:
		return "a tag, comment or attribute is not well formed (write a < in text as &lt;)"
	}
}

func (p *parser) malformed(reason string) error {
	line, _ := p.decoder.InputPos()
	return &Error{lockengine.Invalid, line, "malformed XML: " + reason}
}
