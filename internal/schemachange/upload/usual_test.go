package upload

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFastPathsAgreeWithTheirTypes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	number := func() string {
		return strconv.FormatFloat(random.NormFloat64()*float64(powersOfTen[random.IntN(19)]), 'f', random.IntN(5), 64)
	}
	moment := func(layouts ...string) func() string {
		return func() string {
			return time.Unix(random.Int64N(8e9)-3e9, random.Int64N(1e9)).UTC().Format(layouts[random.IntN(len(layouts))])
		}
	}
	// This one walks through every change of the clocks in 2011, when Samoa skipped a day.
	clock := time.Date(2011, 1, 1, 0, 0, 0, 0, time.UTC)
	tick := func() string {
		clock = clock.Add(29 * time.Minute)
		return clock.Format(time.DateTime)
	}
	times := moment(time.DateTime, time.RFC3339, time.RFC3339Nano, time.DateTime+".00")
	for kind, draw := range map[string]func() string{
		"UInt8": number, "Nullable(Int32)": number, "UInt64": number, "Int128": number, "Decimal(9, 2)": number, "Decimal(38, 10)": number, "Float64": number,
		"Date": moment(time.DateOnly), "Date32": moment(time.DateOnly), "DateTime": times, "DateTime64(3, 'Europe/Berlin')": times,
		"DateTime64(9, 'America/St_Johns')": times, "DateTime('Pacific/Apia')": tick,
	} {
		random = rand.New(rand.NewPCG(1, 1))
		s := &syntax{server: server{Zone: "UTC", Date32: years{1900, 2299}, DateTime64: years{1900, 2299}}}
		dataType, taken := s.parseType(kind), 0
		for i := range 20_000 {
			text := []byte(draw())
			if i%4 == 0 {
				text[random.IntN(len(text))] = "0123456789-.: TZx"[random.IntN(17)]
			}
			if fast, ok := dataType.usual(nil, text); ok {
				taken++
				slow, err := dataType.encode(nil, value{text: text})
				require.NoError(t, err, "%s: %s", kind, text)
				require.Equal(t, slow, fast, "%s: %s", kind, text)
			}
		}
		assert.Greater(t, taken, 100, "%s has a fast path", kind)
	}
}

func TestAnObjectLikeTheLastIsReadAsItWouldBeAlone(t *testing.T) {
	objects := []string{
		`{"id":1,"name":"a"}`, `{"id":2,"name":"b\"}"}`, `{"id":3}`, `{"id":4,"name":"c","ok":true}`, `{"name":"d","id":5}`, `{"x":[1],"id":6}`, `{"x":2,"id": 7 }`, `{}`,
	}
	o := Options{Format: JSONLines, SkipUnknownColumns: true}
	for _, first := range objects {
		for _, second := range objects {
			a, _ := read(t, o, first, orders...)
			b, _ := read(t, o, second, orders...)
			both, err := read(t, o, first+"\n"+second, orders...)
			require.NoError(t, err)
			assert.Equal(t, string(a)+string(b), string(both), first+second)
		}
	}
}
