// Package lockengine describes which ClickHouse tables a piece of work locks,
// and why a lock was refused.
//
// # Making a request
//
// Build a [Request] with the constructor for your kind of work, and pass it to
// activities.Hold or workflows.Hold:
//
//	request := lockengine.Fact("dwh.sales").And(lockengine.Read("dwh.customers"))
//	err := activities.Hold(ctx, request.Within(10*time.Minute), load)
//
// These are the usual constructors:
//
//   - [Fact] locks whole tables for a load.
//   - [Dimension] locks one source's rows, so that other sources load beside it.
//   - [Read] keeps loads out while you read, and lets other readers in.
//   - [Append] adds rows, and pauses only while someone works on the whole table.
//   - [SchemaChange] locks whole tables for DDL.
//
// A request gets all its locks or none, and also locks the tables that their
// materialized views write to. It waits for ever, unless you call
// [Request.Within] or [Request.TryOnce].
//
// # Handling an error
//
// Every refusal has a [Code], such as [Busy] or [Deadlock]. [CodeOf] reads it,
// even from an error that an activity or workflow returned:
//
//	if lockengine.CodeOf(err) == lockengine.Busy { … }
//
// A caller needs nothing more. The rest describes the state machine behind each
// table's lock workflow. It has no clock, I/O or goroutines, so the same
// operations in the same order always give the same grants.
//
// # What is locked
//
// A caller names its [Kind] of work, and that decides the parts of the table
// it needs, exclusively (X) or shared (S). Locking any part implies S on the
// table, so only X on the table conflicts with plain S.
//
//	                 table X   table S   all parts S   part p X   part p S
//	table X             x         x           x            x          x
//	table S             x
//	all parts S         x                                  x
//	part p X            x                     x            x          x
//	part p S            x                                  x
//
// A part is one source's rows, or one source's history. Different parts never
// conflict.
//
// # Who goes next
//
// Each table, and each transformation's scratch tables, has a [Queue].
//
//  1. A request is granted when it conflicts with no holder and no earlier
//     waiter. So nothing overtakes what it conflicts with, and nothing waits for
//     what it does not: a schema change is not starved by later loads, and a
//     waiter for one source does not delay another.
//  2. A request for several tables joins their queues one at a time, in the order
//     of [Claims]. If A wants x then y, and B wants y then x, both go to x first,
//     so neither can hold what the other needs next.
//  3. A request that tries once is refused instead of waiting, and so is a second
//     test of one transformation.
//  4. Every grant on a queue takes the next token.
//  5. Operations are numbered, and one that was already applied is skipped. The
//     engine has no timeouts: giving up and takeover arrive as releases.
//
// # Nested requests
//
// A holder may ask for more. The child conflicts with everything except its
// ancestors, and what an ancestor already covers does not wait behind outsiders,
// since they are waiting for that very ancestor.
//
// Nesting escapes the order of rule 2, so waits can form a cycle. [Untangle]
// finds it. Where the cycle passes through someone who is merely waiting, the
// nested request moves ahead of them, as an exception to rule 1.
// Where only holders are in the way, the cycle's newest nested request fails.
//
// # Rebuilds
//
// [Rebuild] takes table X, but goes beside reads and appends. It can last for
// hours, so reads and its own nested requests pass those who wait for it.
//
// # Appends
//
// An append must not wait behind a schema change that is itself still waiting.
// So it conflicts with nothing in a queue, and meets table X at the table's
// [Gate], which a request passes after all its queues have granted it.
// [AtGate.Pass] applies these rules:
//
//  1. An append does not start while a holder of table X can still send anything.
//     Table X does not start while an append is under way. Ancestors do not count.
//  2. Table X that finds appends closes the gate for 3 s, and asks them to end.
//     Appends requested after that wait.
//  3. If an append outlasts the closing, the gate opens. It closes again when that
//     append has ended, for twice as long, up to 10 s.
//  4. Appends that were at the gate when it closed get 1 s to start, so they are
//     not starved by one holder after another.
//  5. Table X that only mutates rows ([Request.BesideAppends]) leaves the gate open.
//
// [Untangle] counts a wait at a gate like any other.
package lockengine
