package upload

import (
	"bytes"
	"errors"
	"regexp"
	"strings"
	"time"
)

// moment is a date, perhaps with a time of day and an offset, as it was written.
type moment struct {
	// wall counts the seconds since 1970 on the writer's clock.
	wall int64
	// fraction has the digits after the seconds.
	fraction []byte
	offset   int64
	// absolute is set if the offset was written.
	absolute bool
}

const day = 24 * 60 * 60

var (
	errNotADate  = errors.New("is not a date such as 2024-02-01")
	errNotATime  = errors.New("has no time of day such as 10:00:00, 10:00:00.5Z or 10:00:00+01:00 after its date")
	errNoSuchDay = errors.New("is not a day of the calendar")
	errDateOrder = errors.New("could have the day or the month first; give --date-order dmy or --date-order mdy")
	errShortYear = errors.New("needs a year of four digits")
)

func (s *syntax) parseMoment(text []byte) (m moment, err error) {
	year, month, dayOfMonth, rest, err := s.parseDate(text)
	if err != nil {
		return m, err
	}
	date := time.Date(int(year), time.Month(month), int(dayOfMonth), 0, 0, 0, 0, time.UTC)
	if month < 1 || month > 12 || dayOfMonth < 1 || dayOfMonth > 28 && date.Day() != int(dayOfMonth) {
		return m, errNoSuchDay
	}
	if len(rest) > 0 && !m.parseClock(rest) {
		return m, errNotATime
	}
	m.wall += date.Unix()
	return m, nil
}

// namedMonth matches 1 Feb 2024, 01-Feb-2024 and Thursday, February 1, 2024.
var namedMonth = regexp.MustCompile(`^(?:(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?:(\d\d?)\.?[ /-]([A-Za-z]{3,9})\.?|([A-Za-z]{3,9})\.? (\d\d?)),?[ /-](\d+)`)

func (s *syntax) parseDate(text []byte) (year, month, dayOfMonth int64, rest []byte, err error) {
	first, rest := leadingDigits(text)
	if len(first) == 8 || len(first) == 14 {
		return toInt(first[:4]), toInt(first[4:6]), toInt(first[6:8]), text[8:], nil
	}
	var second, third []byte
	if len(rest) > 0 && (rest[0] == '-' || rest[0] == '/' || rest[0] == '.') {
		separator := rest[0]
		if second, rest = leadingDigits(rest[1:]); len(rest) > 0 && rest[0] == separator {
			third, rest = leadingDigits(rest[1:])
		}
	}
	switch short := func(digits []byte) bool { return len(digits) == 1 || len(digits) == 2 }; {
	case len(first) == 4 && short(second) && short(third):
		return toInt(first), toInt(second), toInt(third), rest, nil
	case !short(first) || !short(second) || len(third) == 0:
		return parseNamedDate(text)
	case len(third) != 4:
		return 0, 0, 0, nil, errShortYear
	case s.DateOrder == "dmy":
		return toInt(third), toInt(second), toInt(first), rest, nil
	case s.DateOrder == "mdy":
		return toInt(third), toInt(first), toInt(second), rest, nil
	}
	// Even 25/03/2024 is refused: deciding row by row would read one file in two ways.
	return 0, 0, 0, nil, errDateOrder
}

func parseNamedDate(text []byte) (year, month, dayOfMonth int64, rest []byte, err error) {
	m := namedMonth.FindSubmatch(text)
	if m == nil {
		return 0, 0, 0, nil, errNotADate
	}
	if len(m[5]) != 4 {
		return 0, 0, 0, nil, errShortYear
	}
	name := strings.ToLower(string(m[2]) + string(m[3]))
	for month := time.January; month <= time.December; month++ {
		if strings.HasPrefix(strings.ToLower(month.String()), name) {
			return toInt(m[5]), int64(month), toInt(m[1]) + toInt(m[4]), text[len(m[0]):], nil
		}
	}
	return 0, 0, 0, nil, errNotADate
}

// parseClock reads what follows a date.
func (m *moment) parseClock(text []byte) bool {
	if text[0]|0x20 == 't' || text[0] == ',' {
		text = text[1:]
	}
	seconds, fraction, rest, ok := parseDuration(skipSpace(text), true)
	if ok && len(rest) > 0 {
		seconds, rest, ok = applyHalfDay(seconds, trim(rest))
	}
	m.wall, m.fraction = seconds, fraction
	return ok && seconds < day && (len(rest) == 0 || m.parseOffset(rest))
}

// parseDuration reads h:mm:ss with any fraction. After a date, h:mm and hhmmss are clear too.
func parseDuration(text []byte, afterDate bool) (seconds int64, fraction, rest []byte, ok bool) {
	hours, rest := leadingDigits(text)
	var minutes, secs []byte
	if afterDate && len(hours) == 6 {
		hours, minutes, secs = hours[:2], hours[2:4], hours[4:]
	} else if len(rest) > 0 && rest[0] == ':' {
		if minutes, rest = leadingDigits(rest[1:]); len(rest) > 0 && rest[0] == ':' {
			secs, rest = leadingDigits(rest[1:])
		} else if afterDate {
			return 3600*toInt(hours) + 60*toInt(minutes), nil, rest, len(hours) > 0 && len(hours) < 3 && isSexagesimal(minutes)
		}
	}
	if len(rest) > 1 && (rest[0] == '.' || rest[0] == ',') && isDigit(rest[1]) {
		fraction, rest = leadingDigits(rest[1:])
	}
	ok = len(hours) > 0 && len(hours) < 10 && isSexagesimal(minutes) && isSexagesimal(secs)
	return 3600*toInt(hours) + 60*toInt(minutes) + toInt(secs), fraction, rest, ok
}

func isSexagesimal(digits []byte) bool { return len(digits) == 2 && digits[0] < '6' }

// applyHalfDay reads AM or PM, if text starts with one.
func applyHalfDay(seconds int64, text []byte) (_ int64, rest []byte, ok bool) {
	const halfDay = day / 2
	if len(text) < 2 || text[1]|0x20 != 'm' || text[0]|0x20 != 'a' && text[0]|0x20 != 'p' {
		return seconds, text, true
	}
	ok = seconds >= 3600 && seconds < halfDay+3600
	if seconds %= halfDay; text[0]|0x20 == 'p' {
		seconds += halfDay
	}
	return seconds, trim(text[2:]), ok
}

// parseOffset takes no name of a zone but UTC's: CST and IST each stand for several.
func (m *moment) parseOffset(text []byte) bool {
	m.absolute = true
	text = bytes.TrimSuffix(text, []byte(" UTC"))
	if len(text) == 1 && text[0]|0x20 == 'z' || string(text) == "UTC" || string(text) == "GMT" {
		return true
	}
	if text[0] != '+' && text[0] != '-' {
		return false
	}
	hours, rest := leadingDigits(text[1:])
	minutes := []byte("00")
	if len(hours) == 4 {
		hours, minutes = hours[:2], hours[2:]
	} else if len(rest) > 0 && rest[0] == ':' {
		minutes, rest = leadingDigits(rest[1:])
	}
	if m.offset = 3600*toInt(hours) + 60*toInt(minutes); text[0] == '-' {
		m.offset = -m.offset
	}
	return len(rest) == 0 && len(hours) == 2 && toInt(hours) < 24 && isSexagesimal(minutes)
}

// parseTimestamp reads Unix time. It takes only lengths that no other spelling
// of a date has: 20240201 and a spreadsheet's 45323 are not seconds of 1970.
func parseTimestamp(text []byte, scale int) (m moment, ok bool) {
	whole, rest := leadingDigits(text)
	switch n := len(whole); {
	case n == 9, n == 10, string(whole) == "0":
		if len(rest) > 0 && rest[0] == '.' {
			m.fraction, rest = leadingDigits(rest[1:])
		}
	case n == 13, n == 16, n == 19:
		whole, m.fraction = whole[:10], whole[10:]
	case scale > 0 && n != 14 && (n == 9+scale || n == 10+scale):
		whole, m.fraction = whole[:n-scale], whole[n-scale:]
	default:
		return m, false
	}
	m.wall, m.absolute = toInt(whole), true
	return m, len(rest) == 0
}
