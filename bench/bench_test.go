package main

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/test/kit/testcluster"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) {
	if os.Getenv(serverVar) != "" {
		exit(serve())
	}
	os.Exit(m.Run())
}

// The figures are not judged here, except for those that are not about time.
func TestEveryMeasureRuns(t *testing.T) {
	teststack.Long(t)
	r, err := run(t.Context(), quick, "", "")
	require.NoError(t, err)
	targets := 37
	if _, missing := testcluster.Find(); missing == nil {
		targets++
	}
	require.Len(t, r.Targets, targets)
	for _, target := range r.Targets {
		if target.Target == 0 || strings.HasSuffix(target.Name, "after a crash") {
			assert.True(t, target.Met, target.Name)
		} else {
			assert.Positive(t, target.Value, target.Name)
		}
	}
}

func TestOnlyRequestsThatDidNotOverlapCanBeOutOfOrder(t *testing.T) {
	request := func(sent, stored int64, token uint64) asked {
		return asked{sent: time.Unix(sent, 0), stored: time.Unix(stored, 0), token: token}
	}
	assert.Zero(t, outOfOrder([]asked{request(1, 4, 2), request(2, 3, 1), request(5, 6, 3)}))
	assert.Equal(t, 1, outOfOrder([]asked{request(1, 2, 2), request(3, 4, 1)}))
}
