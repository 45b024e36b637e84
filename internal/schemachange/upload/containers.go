package upload

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// parseContainer is parseType for the types that hold others.
func (s *syntax) parseContainer(family string, args []string) *dataType {
	var names []string
	var inner []*dataType
	for _, arg := range args {
		// A space after the first word means that the word is an element's name.
		if name, rest := cutName(arg); rest != "" && (arg[0] == '`' || !strings.Contains(name, "(")) {
			names, arg = append(names, name), rest
		}
		inner = append(inner, s.parseType(arg))
	}
	if len(inner) == 0 || slices.Contains(inner, nil) {
		return nil
	}
	switch family {
	case "Nullable":
		return nullable(inner[0])
	case "Array":
		return array(inner[0])
	case "Map":
		return mapOf(inner[0], inner[1])
	case "Tuple":
		return tuple(names, inner)
	case "Nested":
		return array(tuple(names, inner))
	case "Variant":
		return variant(inner)
	}
	return nil
}

func nullable(inner *dataType) *dataType {
	t := &dataType{zero: []byte{1}, nullable: true, text: inner.text, composite: inner.composite}
	t.encode = func(dst []byte, v value) ([]byte, error) { return inner.encode(append(dst, 0), v) }
	if inner.usual != nil {
		t.usual = func(dst, text []byte) ([]byte, bool) { return inner.usual(append(dst, 0), text) }
	}
	return t
}

// eachItem calls visit for what stands between the brackets of v, and returns how many items there were.
func eachItem(v value, openers, example string, visit func(i int, key, item value) error) (int, error) {
	l, ok := openList(v.text, openers)
	if !ok {
		return 0, errors.New("is not " + example)
	}
	for n := 0; ; n++ {
		key, item, ok, err := l.next()
		switch {
		case err != nil:
			return 0, fmt.Errorf("is not %s: %w", example, err)
		case !ok && len(l.rest) > 0:
			return 0, fmt.Errorf("is not %s: text follows its closing bracket", example)
		case !ok:
			return n, nil
		}
		if err := visit(n, key, item); err != nil {
			return 0, err
		}
	}
}

// collection writes the number of items, and then each as appendItem does.
func collection(openers, example string, appendItem func(dst []byte, key, item value) ([]byte, error)) *dataType {
	return &dataType{zero: []byte{0}, composite: true, encode: func(dst []byte, v value) ([]byte, error) {
		start := len(dst)
		n, err := eachItem(v, openers, example, func(_ int, key, item value) (err error) {
			if dst, err = appendItem(dst, key, item); len(dst)-start > 2*maxRowBytes {
				return fmt.Errorf("is over the limit of %d MiB for an array or map, as ClickHouse holds it", 2*maxRowBytes>>20)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		var count [binary.MaxVarintLen64]byte
		return slices.Insert(dst, start, binary.AppendUvarint(count[:0], uint64(n))...), nil
	}}
}

func array(element *dataType) *dataType {
	return collection("[", "an array such as [1,2]", func(dst []byte, _, item value) ([]byte, error) { return element.append(dst, item) })
}

func mapOf(keys, values *dataType) *dataType {
	return collection("{", "a map such as {'a':1}", func(dst []byte, key, item value) ([]byte, error) {
		dst, err := keys.append(dst, key)
		if err != nil {
			return nil, err
		}
		return values.append(dst, item)
	})
}

// tuple takes its elements in order or, if they have names, as an object.
func tuple(names []string, elements []*dataType) *dataType {
	t := &dataType{composite: true, elements: elements}
	for _, e := range elements {
		t.zero = append(t.zero, e.zero...)
	}
	t.encode = func(dst []byte, v value) ([]byte, error) {
		byName := names != nil && bytes.HasPrefix(v.text, []byte("{"))
		openers := "(["
		if byName {
			openers = "{"
		}
		items := slices.Repeat([]value{{form: absent}}, len(elements))
		n, err := eachItem(v, openers, "a tuple such as (1,'a')", func(i int, key, item value) error {
			if byName {
				if i = slices.Index(names, string(key.text)); i < 0 || items[i].form != absent {
					return fmt.Errorf("has the unknown or repeated element %s; the tuple has %s", show(key.text), strings.Join(names, ", "))
				}
			}
			if i < len(items) {
				items[i] = item
			}
			return nil
		})
		if err == nil && !byName && n != len(elements) {
			err = fmt.Errorf("has %d elements, and the tuple has %d", n, len(elements))
		}
		for i := 0; i < len(elements) && err == nil; i++ {
			if items[i].form == absent {
				dst = append(dst, elements[i].zero...)
			} else {
				dst, err = elements[i].append(dst, items[i])
			}
		}
		return dst, err
	}
	return t
}

// leaves returns a tuple's elements, with those of the tuples among them in their place.
func (t *dataType) leaves() []*dataType {
	if t.elements == nil {
		return []*dataType{t}
	}
	var all []*dataType
	for _, e := range t.elements {
		all = append(all, e.leaves()...)
	}
	return all
}

// variant stores a value as the first member that takes it. Text comes first
// for a value in quotes, and last for any other. members are in ClickHouse's order.
func variant(members []*dataType) *dataType {
	const noMember = 255
	hasText := slices.ContainsFunc(members, func(m *dataType) bool { return m.text })
	return &dataType{zero: []byte{noMember}, nullable: true, text: hasText, encode: func(dst []byte, v value) ([]byte, error) {
		for _, text := range [...]bool{v.form == quoted, v.form != quoted} {
			for i, m := range members {
				if m.text != text {
					continue
				}
				if encoded, err := m.append(append(dst, byte(i)), v); err == nil {
					return encoded, nil
				}
			}
		}
		return nil, errors.New("fits none of the Variant's types")
	}}
}
