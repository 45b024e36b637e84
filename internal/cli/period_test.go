package cli

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestALookbackTakesDays(t *testing.T) {
	for text, want := range map[string]time.Duration{"90m": 90 * time.Minute, "7d": 168 * time.Hour, "1d12h": 36 * time.Hour} {
		var l lookback
		require.NoError(t, l.Set(text))
		assert.Equal(t, want, l.Duration)
	}
	for _, text := range []string{"", "d", "7", "0s", "-1h", "1d-1h", "1.5d", "999999d", "yesterday"} {
		assert.Error(t, new(lookback).Set(text), text)
	}
}

func TestAMomentLastsAsLongAsItsLastUnit(t *testing.T) {
	now := time.Date(2026, 1, 31, 9, 0, 0, 0, time.FixedZone("CET", 3600))
	for text, want := range map[string]string{
		"02:15":                     "01-31 01:15:00 59.999999s",
		"23:30:05":                  "01-30 22:30:05 999.999ms",
		"2026-01-02 03:04:05 CET":   "01-02 02:04:05 999.999ms",
		"2026-01-02 03:04:05 UTC":   "01-02 03:04:05 999.999ms",
		"2026-01-02T03:04:05.5Z":    "01-02 03:04:05 0s",
		"2026-01-02T03:04:05-02:00": "01-02 05:04:05 999.999ms",
	} {
		first, last, err := parseMoment(text, now)
		require.NoError(t, err)
		assert.Equal(t, want, first.UTC().Format("01-02 15:04:05 ")+last.Sub(first).String(), text)
	}
	for text, want := range map[string]string{"2026-01-02 03:04:05 PST": "not a time", "noon": "not a time", "2026-02-01 00:00": "in the future"} {
		_, _, err := parseMoment(text, now)
		assert.ErrorContains(t, err, want)
	}
}
