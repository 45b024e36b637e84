package dataflow_test

import (
	"cmp"
	"reflect"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
)

// This file runs transformations for real, with a goroutine for each step and
// a channel for each hop. It shares no code with the checker.

// node is a step of a random transformation.
type node struct {
	kind   string
	inputs []int // earlier nodes
	deals  bool
	number int // the rows generated, the clones, the sample's end, or the node waited for
}

// row is the value of the counter field.
type row int

type worker struct {
	in, out []chan row
	deals   bool
	sent    int
	closed  bool
	stop    chan struct{}
}

func (w *worker) put(r row) {
	if len(w.out) == 0 {
		return
	}
	targets := slices.Concat(w.out[1:], w.out[:1])
	if w.deals {
		targets = w.out[w.sent%len(w.out):][:1]
	}
	w.sent++
	for _, c := range targets {
		select {
		case c <- r:
		case <-w.stop:
			runtime.Goexit()
		}
	}
}

func (w *worker) get(input int) (row, bool) {
	select {
	case r, ok := <-w.in[input]:
		return r, ok
	case <-w.stop:
		runtime.Goexit()
		return 0, false
	}
}

func (w *worker) each(input int, do func(row)) {
	for r, ok := w.get(input); ok; r, ok = w.get(input) {
		do(r)
	}
}

func (w *worker) all(input int) (rows []row) {
	w.each(input, func(r row) { rows = append(rows, r) })
	return rows
}

func (w *worker) end() {
	if !w.closed {
		for _, c := range w.out {
			close(c)
		}
	}
	w.closed = true
}

func (w *worker) union() {
	cases := []reflect.SelectCase{{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(w.stop)}}
	for _, c := range w.in {
		cases = append(cases, reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(c)})
	}
	for len(cases) > 1 {
		switch i, value, ok := reflect.Select(cases); {
		case i == 0:
			runtime.Goexit()
		case ok:
			w.put(row(value.Int()))
		default:
			cases = slices.Delete(cases, i, i+1)
		}
	}
}

// merge joins two inputs on the counter. With runs it reads ahead through equal keys, as Merge join does.
func (w *worker) merge(runs bool) {
	var heads [2]row
	var live [2]bool
	next := func(i int) { heads[i], live[i] = w.get(i) }
	next(0)
	next(1)
	for live[0] || live[1] {
		order := cmp.Compare(heads[0], heads[1])
		if !live[0] || live[1] && order > 0 {
			key := heads[1]
			next(1)
			w.put(key)
			continue
		}
		key, counts := heads[0], [2]int{1, 1}
		if next(0); live[1] && order == 0 {
			next(1)
			for i := range 2 {
				for runs && live[i] && heads[i] == key {
					counts[i]++
					next(i)
				}
			}
		}
		for range counts[0] * counts[1] {
			w.put(key)
		}
	}
}

func (w *worker) run(n node, done []chan struct{}) {
	switch n.kind {
	case "RowGenerator", "DataGrid":
		if n.kind == "RowGenerator" && len(w.in) > 0 {
			w.get(0)
		}
		for i := range n.number {
			w.put(row(i))
		}
	case "Dummy", "Sequence":
		w.union()
	case "BlockingStep":
		for _, r := range w.all(0) {
			w.put(r)
		}
	case "GroupBy":
		if rows := w.all(0); len(rows) > 0 {
			w.put(rows[0])
		}
	case "CloneRow":
		w.each(0, func(r row) {
			for range n.number + 1 {
				w.put(r)
			}
		})
	case "SampleRows":
		seen := 0
		w.each(0, func(r row) {
			if seen++; seen <= n.number {
				w.put(r)
			}
			if seen == n.number {
				w.end()
			}
		})
	case "StreamLookup":
		w.all(1)
		w.each(0, w.put)
	case "Append":
		w.each(0, w.put)
		w.each(1, w.put)
	case "BlockUntilStepsFinish":
		select {
		case <-done[n.number]:
			w.each(0, w.put)
		case <-w.stop:
			runtime.Goexit()
		}
	case "MergeJoin", "MergeRows":
		w.merge(n.kind == "MergeJoin")
	}
}

// stalls runs the nodes, whose hops are in the given order, and reports whether any is left waiting.
func stalls(t *testing.T, nodes []node, order [][2]int, size int) (stalled bool) {
	synctest.Test(t, func(*testing.T) {
		stop := make(chan struct{})
		workers, done := make([]*worker, len(nodes)), make([]chan struct{}, len(nodes))
		for i, n := range nodes {
			workers[i], done[i] = &worker{deals: n.deals, stop: stop, in: make([]chan row, len(n.inputs))}, make(chan struct{})
		}
		for _, hop := range order {
			c, from, to := make(chan row, size), workers[hop[0]], workers[hop[1]]
			from.out, to.in[slices.Index(nodes[hop[1]].inputs, hop[0])] = append(from.out, c), c
		}
		for i, w := range workers {
			go func() {
				w.run(nodes[i], done)
				w.end()
				close(done[i])
			}()
		}
		synctest.Wait()
		for _, finished := range done {
			select {
			case <-finished:
			default:
				stalled = true
			}
		}
		close(stop)
	})
	return stalled
}
