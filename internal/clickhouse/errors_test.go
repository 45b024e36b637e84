package clickhouse

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAFailedMutationIsReadWithoutItsStackTrace(t *testing.T) {
	const (
		opening = "Code: 341. DB::Exception: Exception happened during execution of mutation 'mutation_2.txt' with part 'all_1_1_0' reason: '"
		cause   = "Code: 6. DB::Exception: Cannot parse string 'abc' as UInt32"
		trace   = ", Stack trace (when copying this message, always include the lines below):\n\n0. DB::Exception::Exception() @ 0x000000000f5d0b1b\n"
		closing = "'. This error maybe retryable or not. (UNFINISHED) (version 25.8.1.1 (official build))"
	)
	for _, middle := range []string{"", trace, ": while executing 'FUNCTION _CAST(s :: 0)'. (CANNOT_PARSE_TEXT)" + trace} {
		brief := Brief(opening + cause + middle + closing)
		assert.NotRegexp(t, `0x0|version`, brief)
		id, got, ok := FailedMutation(brief)
		assert.True(t, ok)
		assert.Equal(t, []string{"mutation_2.txt", cause}, []string{id, got})
	}
	_, _, ok := FailedMutation(cause)
	assert.False(t, ok)
}
