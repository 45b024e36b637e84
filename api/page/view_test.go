package page

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/lockengine"
)

func TestWaitingIsChargedToTheHoldersInTheWay(t *testing.T) {
	began := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	at := func(minute int) *time.Time { return new(began.Add(time.Duration(minute) * time.Minute)) }
	theLease := func(job string, r lockengine.Request, asked, granted, ended int) *lease.Lease {
		resources, err := r.Resources("d")
		require.NoError(t, err)
		l := &lease.Lease{ID: job, Who: lockengine.Who{Job: job}, Resources: resources, RequestedAt: *at(asked), GrantedAt: at(granted), EndedAt: at(ended)}
		for _, claim := range lockengine.Claims(resources) {
			l.Queues = append(l.Queues, claim.Line)
		}
		return l
	}
	ch := plot([]*lease.Lease{
		theLease("both", lockengine.Fact("customers", "sales"), 30, 45, 50),
		theLease("sales", lockengine.Fact("sales"), 25, 25, 45),
		theLease("crm-again", lockengine.Dimension("customers", "CRM"), -5, 10, 20),
		theLease("erp", lockengine.Dimension("customers", "ERP"), -8, -8, 20),
		theLease("crm", lockengine.Dimension("customers", "CRM"), -9, -9, 10),
	}, postgres.HistoryFilter{From: began, To: *at(60), Limit: 100})

	tables, steps := map[string]time.Duration{}, map[string]time.Duration{}
	for _, ln := range ch.lanes {
		tables[ln.line.Table()] = ln.waited
	}
	for _, s := range ch.steps {
		steps[s.name] = s.waited
	}
	assert.Equal(t, map[string]time.Duration{"d.sales": 15 * time.Minute, "d.customers": 10 * time.Minute}, tables)
	assert.Equal(t, map[string]time.Duration{"sales": 15 * time.Minute, "crm": 10 * time.Minute}, steps)
	bars, levels := ch.stack(ch.lanes[1].holds)
	assert.Len(t, bars, 4)
	assert.Equal(t, 2, levels)
}

func TestAStatementLeavesTheEditorAndNothingElseDoes(t *testing.T) {
	script, err := splitEdits("-- DROP TABLE a\nDROP TABLE a;\nALTER TABLE b\n  COMMENT COLUMN c ';'; -- why\nDROP TABLE a")
	require.NoError(t, err)
	var edits [][2]string
	for i, piece := range script.Pieces {
		edits = append(edits, [2]string{piece.SQL, script.Rest(i)})
	}
	assert.Equal(t, [][2]string{
		{"DROP TABLE a", "ALTER TABLE b\n  COMMENT COLUMN c ';'; -- why\nDROP TABLE a"},
		{"ALTER TABLE b\n  COMMENT COLUMN c ';'", "-- why\nDROP TABLE a"},
		{"DROP TABLE a", ""},
	}, edits)
}

func TestSentencesKeepTheCaseOfNames(t *testing.T) {
	for message, want := range map[string]string{
		"the holder is alive": "The holder is alive.", "ops@example.com lacks it": "ops@example.com lacks it.", "dwh.sales is busy.": "dwh.sales is busy.",
	} {
		assert.Equal(t, want, sentence(message))
	}
}
