package lockengine

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestSpellingsOfOneTable(t *testing.T) {
	for text, want := range map[string]string{
		"dwh.customers":       "dwh.customers",
		"`dwh`.`customers`":   "dwh.customers",
		` "dwh".customers `:   "dwh.customers",
		"customers":           "db.customers",
		"DWH.Customers":       "DWH.Customers",
		"`a.b`":               "db.`a.b`",
		"dwh.my table":        "dwh.`my table`",
		"dwh.o'brien":         "dwh.`o'brien`",
		"dwh.`a``b`":          "dwh.`a\\`b`",
		"dwh.`a\\`b`":         "dwh.`a\\`b`",
		`dwh."say ""hi"" \\"`: "dwh.`say \"hi\" \\\\`",
		"dwh.2024":            "dwh.`2024`",
		"склад.продажи":       "`склад`.`продажи`",
	} {
		table, err := ParseTable(text, "db")
		require.NoError(t, err, text)
		assert.Equal(t, want, table.String(), text)
	}
}

func TestAnyTableReadsBackFromBothItsSpellings(t *testing.T) {
	half := rapid.StringOfN(rapid.RuneFrom([]rune("a1_ .`\"'\\,*é")), 1, 8, -1)
	rapid.Check(t, func(t *rapid.T) {
		table := Table{half.Draw(t, "database"), half.Draw(t, "name")}
		for _, text := range []string{table.String(), table.SQL()} {
			parsed, err := ParseTable(text, "")
			require.NoError(t, err)
			require.Equal(t, table, parsed)
		}
	})
}

func TestBadRequestsNameTheirFault(t *testing.T) {
	var tables []string
	var sources Request
	for i := range MaxTables + 1 {
		tables, sources = append(tables, fmt.Sprint("t", i)), sources.And(Dimension("t", fmt.Sprint(i)))
	}
	require.NoError(t, Fact(tables[1:]...).Validate())
	for fault, r := range map[string]Request{
		"names no table":         Fact(),
		"table name is empty":    Fact(" "),
		"more than one dot":      Fact("a.b.c"),
		"the name is empty":      Fact("a."),
		"the database or":        Fact(".a"),
		"not closed":             Fact("a.`b"),
		"follows the closing":    Fact("`a`b"),
		"inside an unquoted":     Fact("a`b`"),
		"beside the dot":         Fact("a. b"),
		"lists and patterns":     Fact("dwh.fact_*"),
		"a backslash may only":   Fact("`\\x41`"),
		"control character":      Fact("a\nb"),
		"not valid UTF-8":        Dimension("t", "\xff"),
		"has 1001 bytes":         Fact(strings.Repeat("x", MaxNameBytes+1)),
		"locks 1001 tables":      Fact(tables...),
		"more than 100 sources":  sources,
		`unknown kind "Fact"`:    {Locks: []Lock{{Kind: "Fact", Table: "t"}}},
		"needs a source":         History("t", "", ""),
		"its transformation":     Test(""),
		"only a history lock":    {Locks: []Lock{{Kind: KindFact, Table: "t", HistoryTable: "h"}}},
		"is negative":            Fact("t").Within(-time.Second),
		`step name "a\tb" holds`: Fact("t").Named("a\tb"),
	} {
		err := r.Validate()
		require.ErrorIs(t, err, Invalid, fault)
		assert.ErrorContains(t, err, fault)
	}
}

func TestWhatRequestsLock(t *testing.T) {
	for want, r := range map[string]Request{
		"X db.t [CRM]":                          PeriodicFact("t", "CRM").And(Dimension("db.`t`", "CRM"), Metadata("t")),
		"X db.t":                                Dimension("t", "CRM").And(Read("t"), LakeSync("t"), Writeback("t")),
		"S db.h; X the history of db.t [CRM]":   History("t", "CRM", "h"),
		"S db.t [A]; S the history of db.t [A]": ReadSource("t", "A"),
		"X the scratch tables of clean; S db.t": Optimize("t").And(Test("clean")),
		"X db.t [A]; S the history of db.t [A]": Dimension("t", "A").And(ReadSource("t", "A")),
		"X db.t [B]; X the history of db.t [B]": Dimension("t", "B").And(History("t", "B", "")),
		"X db.a; X db.b; X db.c":                Fact("c", "a").And(SchemaChange("b")),
		"X db.t [A]; X db.t [a]; X db.t2 [A]":   Dimension("t", "A").And(Dimension("t2", "A"), Dimension("t", "a")),
	} {
		resources, err := r.Resources("db")
		require.NoError(t, err)
		var got []string
		for _, resource := range resources {
			got = append(got, fmt.Sprint(resource.Mode, " ", resource))
		}
		assert.Equal(t, want, strings.Join(got, "; "))
	}
}

func TestMergingKeepsASchemaChange(t *testing.T) {
	for _, r := range []Request{Fact("t").And(SchemaChange("t")), SchemaChange("t").And(Fact("t"))} {
		resources, err := r.Resources("db")
		require.NoError(t, err)
		assert.Equal(t, []Resource{{Table: "db.t", Part: Part{Mode: Exclusive}, Kind: KindSchemaChange}}, resources)
	}
}

func TestAndNeverDropsTheViewsOfAnotherLock(t *testing.T) {
	with, without := Fact("a"), Fact("b").WithoutViews()
	for i, r := range []Request{with.And(without), without.And(with), without.And(with, without), Request{}.And(without, with)} {
		assert.False(t, r.NoViews, i)
	}
	for i, r := range []Request{without.And(without), Request{}.And(without), without.And(Read()), with.And(with).WithoutViews()} {
		assert.True(t, r.NoViews, i)
	}
}

type applicationError string

func (e applicationError) Error() string { return "failed" }
func (e applicationError) Type() string  { return string(e) }

func TestCodeOfReadsWrappedAndTemporalErrors(t *testing.T) {
	assert.Equal(t, Busy, CodeOf(fmt.Errorf("loading: %w", Errorf(Busy, "held"))))
	assert.Equal(t, Aborted, CodeOf(fmt.Errorf("activity: %w", applicationError("aborted"))))
	assert.Empty(t, CodeOf(applicationError("wrapError")))
	assert.Empty(t, CodeOf(errors.New("busy")))
	assert.Empty(t, CodeOf(nil))
}
