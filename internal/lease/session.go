package lease

import "regexp"

// Effects says what a holder has done that bears on its later statements, or on its release.
type Effects struct {
	// Deleted means that it may have removed rows that ClickHouse still counts as inserted.
	Deleted bool `json:"deleted,omitempty"`
	// Optimized means that it has asked for merges, which every replica has to finish.
	Optimized bool `json:"optimized,omitempty"`
}

func (e Effects) With(other Effects) Effects {
	return Effects{Deleted: e.Deleted || other.Deleted, Optimized: e.Optimized || other.Optimized}
}

const TagPrefix = "tablelock-"

// SpareTagSetting carries the tag of a proxy's statement whose SQL may set a log_comment of its own.
// It has no effect outside the query cache.
const SpareTagSetting = "query_cache_tag"

// Tag marks a lease's statements, as the start of their query_id and log_comment.
func Tag(lease string) string { return TagPrefix + lease }

// Identity is a user on one ClickHouse node. A session belongs to exactly one.
type Identity struct {
	Node string `json:"node"`
	User string `json:"user"`
}

// Session is an HTTP session through which a holder writes. Once it is closed,
// ClickHouse refuses every statement that names it.
type Session struct {
	ID string `json:"id"`
	Identity
}

var tagPattern = regexp.MustCompile(TagPrefix + `([0-9a-f-]{36})`)

// Tagged returns the lease whose tag is in text, or "".
func Tagged(text string) string {
	if tag := tagPattern.FindStringSubmatch(text); tag != nil {
		return tag[1]
	}
	return ""
}
