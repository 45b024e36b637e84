package upload

import (
	"encoding/binary"
	"math"
	"time"
)

// This file has the fast paths for the spellings that programs write. Each
// agrees with its type's encode or gives up, which a property test checks.

type usualFunc = func(dst, text []byte) (_ []byte, ok bool)

var powersOfTen = [...]int64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18}

func usualString(dst, text []byte) ([]byte, bool) {
	return append(binary.AppendUvarint(dst, uint64(len(text))), text...), true
}

// usualNumber reads -12.5 as -125, with 3 digits of which 1 is a decimal place. n is right for up to 18 digits.
func usualNumber(text []byte) (n int64, digits, places int, ok bool) {
	negative := len(text) > 0 && text[0] == '-'
	if negative {
		text = text[1:]
	}
	digits = len(text)
	for i, c := range text {
		switch {
		case c-'0' <= 9:
			n = 10*n + int64(c-'0')
		case c == '.' && places == 0 && i+1 < len(text):
			digits, places = digits-1, len(text)-i-1
		default:
			return 0, 0, 0, false
		}
	}
	if negative {
		n = -n
	}
	return n, digits, places, digits > 0
}

func (s *syntax) usualExact(size, scale int, low, high int64) usualFunc {
	comma := s.DecimalSeparator == ","
	return func(dst, text []byte) ([]byte, bool) {
		n, digits, places, ok := usualNumber(text)
		if !ok || places > scale || digits+scale-places > 18 || comma && places > 0 {
			return nil, false
		}
		n *= powersOfTen[scale-places]
		return appendInt(dst, n, size), low <= n && n <= high
	}
}

func (s *syntax) usualFloat(size int) usualFunc {
	if size != 8 || s.DecimalSeparator == "," {
		return nil
	}
	return func(dst, text []byte) ([]byte, bool) {
		n, digits, places, ok := usualNumber(text)
		if !ok || digits > 15 || n == 0 {
			return nil, false
		}
		// Both numbers are exact as floats, so the quotient is the nearest float.
		return binary.LittleEndian.AppendUint64(dst, math.Float64bits(float64(n)/float64(powersOfTen[places]))), true
	}
}

// twoDigits is negative unless text starts with two digits.
func twoDigits(text []byte) int64 {
	if a, b := text[0]-'0', text[1]-'0'; a <= 9 && b <= 9 {
		return int64(10*a + b)
	}
	return math.MinInt32
}

var daysBeforeMonth = [...]int64{0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365}

// usualDay reads the 2024-02-01 at the start of text as seconds. It covers 1901 to 2099, when every fourth year is a leap year.
func usualDay(text []byte) (seconds int64, ok bool) {
	if len(text) < 10 || text[4] != '-' || text[7] != '-' {
		return 0, false
	}
	year, month, dayOfMonth := 100*twoDigits(text)+twoDigits(text[2:]), twoDigits(text[5:]), twoDigits(text[8:])
	if year < 1901 || year > 2099 || month < 1 || month > 12 || dayOfMonth < 1 || dayOfMonth > daysBeforeMonth[month]-daysBeforeMonth[month-1] {
		return 0, false
	}
	days := 365*(year-1970) + (year-1901)/4 - 17 + daysBeforeMonth[month-1] + dayOfMonth - 1
	if year%4 == 0 && month > 2 {
		days++
	}
	return days * day, true
}

func usualDate(size int, low, high int64) usualFunc {
	return func(dst, text []byte) ([]byte, bool) {
		seconds, ok := usualDay(text)
		return appendInt(dst, seconds/day, size), ok && len(text) == 10 && low <= seconds && seconds <= high
	}
}

// usualDateTime takes 2024-02-01 10:00:00, also with T, a fraction or Z.
func usualDateTime(zone *time.Location, size, scale int, low, high int64) usualFunc {
	if zone == nil {
		return nil
	}
	// Between these readings of the zone's clocks, its offset is known and no change of it is near.
	var from, until, offset int64
	return func(dst, text []byte) ([]byte, bool) {
		seconds, ok := usualDay(text)
		if !ok || len(text) < 19 || text[10] != ' ' && text[10] != 'T' || text[13] != ':' || text[16] != ':' {
			return nil, false
		}
		h, m, s, rest := twoDigits(text[11:]), twoDigits(text[14:]), twoDigits(text[17:]), text[19:]
		var fraction []byte
		if len(rest) > 1 && rest[0] == '.' && isDigit(rest[1]) {
			fraction, rest = leadingDigits(rest[1:])
		}
		if h|m|s < 0 || h > 23 || m > 59 || s > 59 || len(fraction) > scale || len(rest) > 0 && string(rest) != "Z" {
			return nil, false
		}
		if seconds += 3600*h + 60*m + s; len(rest) == 0 {
			if seconds < from || seconds >= until {
				from, until, offset = steadyAround(time.Unix(seconds, 0).In(zone))
			}
			ok, seconds = from <= seconds && seconds < until, seconds-offset
		}
		n := seconds*powersOfTen[scale] + toInt(fraction)*powersOfTen[scale-len(fraction)]
		return appendInt(dst, n, size), ok && low <= seconds && seconds <= high
	}
}

// steadyAround returns the period of t's offset, less two days at each end.
func steadyAround(t time.Time) (from, until, offset int64) {
	start, end := t.ZoneBounds()
	_, seconds := t.Zone()
	if until = end.Unix() - 2*day; end.IsZero() {
		until = math.MaxInt64
	}
	return start.Unix() + 2*day, until, int64(seconds)
}
