package inspect

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tablelock/tablelock/internal/lease"
)

func TestAMutationHasAnAuthorOnlyBeyondDoubt(t *testing.T) {
	holder := strings.Repeat("a", 36)
	own := func(from, to float64) alteration {
		return alteration{ID: lease.Tag(holder), From: int64(from * 1e6), To: int64(to * 1e6)}
	}
	outside := func(from, to float64) alteration {
		return alteration{ID: "other", From: int64(from * 1e6), To: int64(to * 1e6)}
	}
	for name, c := range map[string]struct {
		statements []alteration
		created    []int64
		own        []bool
	}{
		"its one statement":                  {[]alteration{own(5.1, 5.2)}, []int64{5}, []bool{true}},
		"no statement":                       {nil, []int64{5}, []bool{false}},
		"a statement at another time":        {[]alteration{own(3.1, 3.2)}, []int64{5}, []bool{false}},
		"an outsider's":                      {[]alteration{outside(5.1, 5.2)}, []int64{5}, []bool{false}},
		"one after the other in a second":    {[]alteration{outside(5.1, 5.2), own(5.3, 5.4)}, []int64{5, 5}, []bool{false, true}},
		"across the end of a second":         {[]alteration{outside(4.9, 5.1), own(5.3, 5.4)}, []int64{4, 5}, []bool{false, true}},
		"at the same time":                   {[]alteration{outside(5.1, 5.35), own(5.3, 5.4)}, []int64{5, 5}, []bool{false, false}},
		"only one of the two left any":       {[]alteration{own(5.1, 5.2), outside(5.3, 5.4)}, []int64{5}, []bool{false}},
		"an outsider's while its own waits":  {[]alteration{own(5.1, 60), outside(9.1, 9.2)}, []int64{5, 9}, []bool{true, false}},
		"an unlogged one while its own does": {[]alteration{own(5.1, 60)}, []int64{5, 9}, []bool{false, false}},
	} {
		var mutations []Mutation
		for i, created := range c.created {
			mutations = append(mutations, Mutation{ID: fmt.Sprintf("mutation_%d.txt", 9+i), Created: created})
		}
		found := authors(mutations, c.statements)
		for i, m := range mutations {
			assert.Equal(t, c.own[i], found[m.Key()] == holder, "%s: %s", name, m.ID)
		}
	}
}

func TestOnlyAMutationsOwnErrorIsAFailure(t *testing.T) {
	for failure, failing := range map[string]bool{
		"": false,
		"Code: 234. DB::Exception: No active replica has part all_0_0_0_1 or covering part. (NO_REPLICA_HAS_PART)": false,
		"Poco::Exception. Code: 1000, e.code() = 111, Connection refused":                                          false,
		"Code: 236. DB::Exception: Cancelled mutating parts. (ABORTED)":                                            false,
		"Code: 395. DB::Exception: Value passed to 'throwIf' function is non-zero":                                 true,
		"Code: 6. DB::Exception: Cannot parse string 'Code: 234' as UInt8":                                         true,
	} {
		assert.Equal(t, failing, Mutation{Failure: failure}.IsFailing(), failure)
	}
}
