package upload

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	errNotANumber = errors.New("is not a number")
	errSeparators = errors.New("is not a plain number; if it has a decimal comma or thousands separators, give --decimal-separator ',' or --decimal-separator '.'")
	errFraction   = errors.New("has too many decimal places")
	errRange      = errors.New("is out of range")
)

var (
	separated = regexp.MustCompile(`^[+-]?[\d.,' ’\x{a0}\x{202f}]*\d$`)
	// grouped has a pattern for each decimal separator. Indian numbers have groups of two before the last.
	grouped = map[string]*regexp.Regexp{
		".": regexp.MustCompile(`^[+-]?[1-9]\d{0,2}([,' ’\x{a0}\x{202f}]\d{2,3})*[,' ’\x{a0}\x{202f}]\d{3}(\.\d*)?$`),
		",": regexp.MustCompile(`^[+-]?[1-9]\d{0,2}([.' ’\x{a0}\x{202f}]\d{3})+(,\d*)?$`),
	}
)

// plainNumber returns a number with a decimal point, and without thousands separators.
func (s *syntax) plainNumber(v value) ([]byte, error) {
	separator := s.DecimalSeparator
	if separator == "" || v.form == literal {
		return v.text, nil
	}
	inGroups := grouped[separator].Match(v.text)
	if !inGroups && separator == "," && bytes.ContainsRune(v.text, '.') {
		return nil, errors.New("is not a number with a decimal comma")
	}
	return bytes.Map(func(r rune) rune {
		switch {
		case r == rune(separator[0]):
			return '.'
		case inGroups && r != '-' && (r < '0' || r > '9'):
			return -1
		}
		return r
	}, v.text), nil
}

func (s *syntax) notANumber(text []byte) error {
	if s.DecimalSeparator == "" && separated.Match(text) {
		return errSeparators
	}
	return errNotANumber
}

func leadingDigits(text []byte) (digits, rest []byte) {
	i := 0
	for i < len(text) && isDigit(text[i]) {
		i++
	}
	return text[:i], text[i:]
}

func cutSign(text []byte) (negative bool, rest []byte) {
	if len(text) > 0 && (text[0] == '-' || text[0] == '+') {
		return text[0] == '-', text[1:]
	}
	return false, text
}

// maxDigits is the length of the largest UInt256.
const maxDigits = 78

// scaled appends to buf the digits of a number times 10^scale, without leading zeros. No digit but a zero is dropped.
func scaled(buf, text []byte, scale int) (negative bool, digits []byte, err error) {
	negative, text = cutSign(text)
	whole, text := leadingDigits(text)
	var fraction []byte
	if len(text) > 0 && text[0] == '.' {
		fraction, text = leadingDigits(text[1:])
	}
	if len(text) > 0 && text[0]|0x20 == 'e' {
		exponent, err := strconv.ParseInt(string(text[1:]), 10, 16)
		if err != nil {
			return false, nil, errNotANumber
		}
		scale, text = scale+int(exponent), nil
	}
	if len(text) > 0 || len(whole)+len(fraction) == 0 {
		return false, nil, errNotANumber
	}
	digits = append(append(buf, whole...), fraction...)
	for len(digits) > 0 && digits[0] == '0' {
		digits = digits[1:]
	}
	for scale -= len(fraction); scale < 0 && len(digits) > 0; scale++ {
		if digits[len(digits)-1] != '0' {
			return false, nil, errFraction
		}
		digits = digits[:len(digits)-1]
	}
	if len(digits) == 0 {
		return false, nil, nil
	}
	if len(digits)+scale > maxDigits {
		return false, nil, errRange
	}
	for ; scale > 0; scale-- {
		digits = append(digits, '0')
	}
	return negative, digits, nil
}

// toInt reads at most 18 digits.
func toInt(digits []byte) (n int64) {
	for _, d := range digits {
		n = 10*n + int64(d-'0')
	}
	return n
}

// appendInt writes n in size bytes, the lowest first.
func appendInt(dst []byte, n int64, size int) []byte {
	end := len(dst) + size
	for dst = binary.LittleEndian.AppendUint64(dst, uint64(n)); len(dst) < end; {
		dst = binary.LittleEndian.AppendUint64(dst, uint64(n>>63))
	}
	return dst[:end]
}

// exactNumber is an integer or decimal type: a whole number from low to high, divided by 10^scale.
type exactNumber struct {
	*syntax
	name        string
	size, scale int
	low, high   *big.Int
}

func (s *syntax) integer(name string, bits int, signed bool) *dataType {
	low, high := new(big.Int), new(big.Int).Lsh(big.NewInt(1), uint(bits))
	if signed {
		low.Neg(high.Rsh(high, 1))
	}
	return exactNumber{s, name, bits / 8, 0, low, high.Sub(high, big.NewInt(1))}.dataType()
}

func (s *syntax) decimal(name string, precision, scale int) *dataType {
	size := 4 << slices.IndexFunc([]int{9, 18, 38, math.MaxInt}, func(most int) bool { return precision <= most })
	high, _ := new(big.Int).SetString(strings.Repeat("9", precision), 10)
	return exactNumber{s, name, size, scale, new(big.Int).Neg(high), high}.dataType()
}

func (t exactNumber) dataType() *dataType {
	low, high := int64(math.MinInt64), int64(math.MaxInt64)
	if t.low.IsInt64() {
		low = t.low.Int64()
	}
	if t.high.IsInt64() {
		high = t.high.Int64()
	}
	return &dataType{zero: make([]byte, t.size), usual: t.usualExact(t.size, t.scale, low, high), encode: func(dst []byte, v value) ([]byte, error) {
		text, err := t.plainNumber(v)
		if err != nil {
			return nil, err
		}
		var buf [maxDigits]byte
		negative, digits, err := scaled(buf[:0], text, t.scale)
		switch {
		case err != nil:
			if truth, err := strconv.ParseBool(string(text)); err == nil && len(text) > 1 && t.scale == 0 {
				return appendBool(dst, truth, t.size), nil
			}
			return nil, t.explain(err, v.text)
		case t.scale == 0 && t.DecimalSeparator == "" && v.form != literal && bytes.HasSuffix(text, []byte(".000")) && len(digits) > 0 && len(digits) <= 3:
			return nil, errSeparators // 1.000 is a thousand in much of the world.
		case len(digits) > 18:
			return t.appendBig(dst, negative, string(digits))
		}
		n := toInt(digits)
		if negative {
			n = -n
		}
		if n < low || n > high {
			return nil, t.explain(errRange, v.text)
		}
		return appendInt(dst, n, t.size), nil
	}}
}

func (t exactNumber) appendBig(dst []byte, negative bool, digits string) ([]byte, error) {
	n, _ := new(big.Int).SetString(digits, 10)
	if negative {
		n.Neg(n)
	}
	if n.Cmp(t.low) < 0 || n.Cmp(t.high) > 0 {
		return nil, t.explain(errRange, nil)
	}
	if negative {
		n.Add(n, new(big.Int).Lsh(big.NewInt(1), uint(8*t.size)))
	}
	encoded := n.FillBytes(make([]byte, t.size))
	slices.Reverse(encoded)
	return append(dst, encoded...), nil
}

func (t exactNumber) explain(err error, text []byte) error {
	switch {
	case errors.Is(err, errNotANumber):
		return t.notANumber(text)
	case errors.Is(err, errFraction) && t.scale == 0:
		return fmt.Errorf("is not a whole number, as %s needs", t.name)
	case errors.Is(err, errFraction):
		return fmt.Errorf("has more decimal places than the %d of %s", t.scale, t.name)
	}
	unit := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(t.scale)), nil)
	return outOfRange(t.name, new(big.Rat).SetFrac(t.low, unit).FloatString(t.scale), new(big.Rat).SetFrac(t.high, unit).FloatString(t.scale))
}

func outOfRange(name, low, high string) error {
	return fmt.Errorf("is outside the range of %s, %s to %s", name, low, high)
}

// float stores the nearest value, as most fractions have no exact one. It
// refuses what would become infinity, zero or another whole number.
func (s *syntax) float(name string, size int) *dataType {
	bits := max(32, 8*size)
	return &dataType{zero: make([]byte, size), usual: s.usualFloat(size), encode: func(dst []byte, v value) ([]byte, error) {
		text, err := s.plainNumber(v)
		if err != nil {
			return nil, err
		}
		f, err := strconv.ParseFloat(string(text), bits)
		encoded := math.Float64bits(f)
		if size < 8 {
			// BFloat16 is the upper half of a Float32.
			dropped := 32 - 8*size
			encoded = uint64(math.Float32bits(float32(f)) >> dropped)
			f = float64(math.Float32frombits(uint32(encoded) << dropped))
		}
		_, unsigned := cutSign(text)
		whole, rest := leadingDigits(unsigned)
		switch {
		case errors.Is(err, strconv.ErrRange):
			return nil, fmt.Errorf("is too large for %s", name)
		case err != nil && string(text) == "-nan":
			return s.float(name, size).encode(dst, value{text: text[1:]})
		case err != nil, len(rest) > 0 && rest[0]|0x20 == 'x', bytes.IndexByte(rest, '_') >= 0:
			return nil, s.notANumber(v.text)
		case f == 0 && !isZero(unsigned):
			return nil, fmt.Errorf("is too small for %s, and would become 0", name)
		case len(rest) == 0 && len(whole) > 2*size-2 && !spells(whole, math.Abs(f), bits):
			return nil, fmt.Errorf("has more digits than %s keeps, and would become %.0f", name, f)
		}
		return appendInt(dst, int64(encoded), size), nil
	}}
}

func isZero(unsigned []byte) bool {
	rest := bytes.TrimLeft(unsigned, "0.")
	return len(rest) == 0 || !isDigit(rest[0])
}

// spells reports whether digits are f exactly, or f as programs print it.
func spells(digits []byte, f float64, bits int) bool {
	whole := string(bytes.TrimLeft(digits, "0"))
	return whole == "" || whole == strconv.FormatFloat(f, 'f', -1, bits) || whole == strconv.FormatFloat(f, 'f', 0, 64)
}

func appendBool(dst []byte, truth bool, size int) []byte {
	if truth {
		return appendInt(dst, 1, size)
	}
	return appendInt(dst, 0, size)
}

func encodeBool(dst []byte, v value) ([]byte, error) {
	switch strings.ToLower(string(v.text)) {
	case "true", "t", "yes", "y", "on", "enable", "enabled", "1":
		return append(dst, 1), nil
	case "false", "f", "no", "n", "off", "disable", "disabled", "0":
		return append(dst, 0), nil
	}
	return nil, errors.New("is not true or false")
}
