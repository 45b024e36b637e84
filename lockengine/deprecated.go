package lockengine

// Line is the former name of Queue.
//
// Deprecated: Use [Queue].
type Line = Queue

// LineKey is the former name of QueueKey.
//
// Deprecated: Use [QueueKey].
type LineKey = QueueKey

// Line is the former name of Queue.
//
// Deprecated: Use [Resource.Queue].
func (r Resource) Line() QueueKey { return r.Queue() }
