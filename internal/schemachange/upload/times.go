package upload

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"time"
	_ "time/tzdata" // A column may name a time zone that this machine has no file for.
)

// years is the range of a type, which newer servers have widened.
type years [2]int

// seconds returns the first and the last second of the years.
func (y years) seconds() (low, high int64) {
	return time.Date(y[0], 1, 1, 0, 0, 0, 0, time.UTC).Unix(), time.Date(y[1]+1, 1, 1, 0, 0, 0, 0, time.UTC).Unix() - 1
}

func formatUTC(seconds int64, layout string) string {
	return time.Unix(seconds, 0).UTC().Format(layout)
}

// date is Date or Date32. low and high are in seconds.
func (s *syntax) date(name string, size int, low, high int64) *dataType {
	return &dataType{zero: make([]byte, size), usual: usualDate(size, low, high), encode: func(dst []byte, v value) ([]byte, error) {
		m, err := s.parseMoment(v.text)
		switch {
		case err != nil:
			return nil, err
		case m.wall%day != 0 || !isZero(m.fraction):
			return nil, fmt.Errorf("has a time of day, which %s would drop", name)
		case m.wall < low || m.wall > high:
			return nil, outOfRange(name, formatUTC(low, time.DateOnly), formatUTC(high, time.DateOnly))
		}
		return appendInt(dst, m.wall/day, size), nil
	}}
}

// ticks returns a fraction of a second in units of 10^-scale.
func ticks(name string, fraction []byte, scale int) (int64, error) {
	if len(fraction) > scale {
		if !isZero(fraction[scale:]) {
			return 0, fmt.Errorf("has a finer fraction of a second than %s keeps", name)
		}
		fraction = fraction[:scale]
	}
	return toInt(fraction) * powersOfTen[scale-len(fraction)], nil
}

// dateTime is DateTime or DateTime64. low and high are in seconds.
func (s *syntax) dateTime(name, zoneName string, size, scale int, low, high int64) *dataType {
	unit := powersOfTen[scale]
	low, high = max(low, math.MinInt64/unit), min(high, math.MaxInt64/unit)
	zone, zoneErr := time.LoadLocation(zoneName)
	return &dataType{zero: make([]byte, size), usual: usualDateTime(zone, size, scale, low, high), encode: func(dst []byte, v value) ([]byte, error) {
		m, ok := parseTimestamp(v.text, scale)
		if !ok {
			var err error
			if digits, rest := leadingDigits(v.text); len(digits) == 8 && len(rest) == 0 {
				return nil, errors.New("could be a date or Unix time; write it as 2024-02-01 10:00:00")
			} else if m, err = s.parseMoment(v.text); err != nil {
				return nil, err
			}
		}
		seconds := m.wall - m.offset
		if !m.absolute {
			if zoneErr != nil {
				return nil, fmt.Errorf("needs an offset, such as +01:00, because tablelock does not know the zone %s", zoneName)
			}
			if seconds, ok = instant(m.wall, zone); !ok {
				return nil, fmt.Errorf("does not exist in %s, whose clocks skip it", zoneName)
			}
		}
		fraction, err := ticks(name, m.fraction, scale)
		if err != nil {
			return nil, err
		}
		if seconds < low || seconds > high || seconds*unit > math.MaxInt64-fraction {
			return nil, outOfRange(name, formatUTC(low, time.DateTime), formatUTC(high, time.DateTime+" UTC"))
		}
		return appendInt(dst, seconds*unit+fraction, size), nil
	}}
}

// instant returns when a zone's clocks show a time. If they show it twice it returns the first, as ClickHouse does.
func instant(wall int64, zone *time.Location) (seconds int64, exists bool) {
	offsetAt := func(seconds int64) int64 {
		_, offset := time.Unix(seconds, 0).In(zone).Zone()
		return int64(offset)
	}
	for _, near := range [...]int64{wall - day, wall + day} {
		if offset := offsetAt(near); offsetAt(wall-offset) == offset {
			return wall - offset, true
		}
	}
	return 0, false
}

// duration is Time or Time64.
func duration(name string, size, scale int) *dataType {
	const longest = 1000*3600 - 1
	return &dataType{zero: make([]byte, size), encode: func(dst []byte, v value) ([]byte, error) {
		negative, text := cutSign(v.text)
		seconds, digits, rest, ok := parseDuration(text, false)
		if ok && !negative {
			seconds, rest, ok = applyHalfDay(seconds, trim(rest))
		}
		if !ok && bytes.Count(text, []byte(":")) == 1 {
			return nil, errors.New("could be hours and minutes, or minutes and seconds; write it as 10:30:00")
		}
		if !ok || len(rest) > 0 {
			return nil, errors.New("is not a time such as 10:30:00")
		}
		fraction, err := ticks(name, digits, scale)
		if err != nil {
			return nil, err
		}
		if seconds > longest {
			return nil, outOfRange(name, "-999:59:59", "999:59:59")
		}
		n := seconds*powersOfTen[scale] + fraction
		if negative {
			n = -n
		}
		return appendInt(dst, n, size), nil
	}}
}
