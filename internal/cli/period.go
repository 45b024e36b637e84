package cli

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

// lookback is a flag for a length of time that may begin with days, as in 7d or 1d12h.
type lookback struct {
	text string
	time.Duration
}

func (l *lookback) String() string { return l.text }
func (*lookback) Type() string     { return "duration" }

func (l *lookback) Set(text string) error {
	days, rest, hasDays := strings.Cut(text, "d")
	if !hasDays {
		days, rest = "0", text
	} else if rest == "" {
		rest = "0"
	}
	n, daysErr := strconv.ParseUint(days, 10, 15)
	d, err := time.ParseDuration(rest)
	total := time.Duration(n)*24*time.Hour + d
	if daysErr != nil || err != nil || d < 0 || total < time.Second {
		return errors.New("give a second or more, such as 90m, 24h or 7d")
	}
	l.text, l.Duration = text, total
	return nil
}

// parseMoment reads a time as people write it, in the zone of now unless it names one. It
// returns the first and last moment that it stands for: 02:15 is that whole minute.
// A time of day alone is its latest occurrence.
func parseMoment(text string, now time.Time) (first, last time.Time, _ error) {
	for _, form := range []struct {
		layout string
		length time.Duration
	}{
		{time.RFC3339, time.Second}, {"2006-01-02T15:04:05", time.Second}, {time.DateTime, time.Second}, {time.DateTime + " MST", time.Second},
		{"2006-01-02 15:04", time.Minute}, {"2006-01-02T15:04", time.Minute}, {time.TimeOnly, time.Second}, {"15:04", time.Minute},
	} {
		t, err := time.ParseInLocation(form.layout, strings.TrimSpace(text), now.Location())
		// Go takes an abbreviation that it does not know for UTC.
		if err != nil || strings.HasSuffix(form.layout, "MST") && t.Location() != now.Location() && t.Location() != time.UTC {
			continue
		}
		if t.Year() == 0 {
			if t = time.Date(now.Year(), now.Month(), now.Day(), t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), now.Location()); t.After(now) {
				t = t.AddDate(0, 0, -1)
			}
		}
		if t.After(now) {
			return first, last, usagef("--at %s is in the future", text)
		}
		if t.Nanosecond() != 0 {
			return t, t, nil
		}
		return t, t.Add(form.length - time.Microsecond), nil
	}
	return first, last, usagef("--at %.60q is not a time; write it as 02:15, '2026-01-31 02:15:30' or 2026-01-31T02:15:30+01:00", text)
}
