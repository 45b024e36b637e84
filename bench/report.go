package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"text/tabwriter"
	"time"
)

type samples []time.Duration

// quantile is in milliseconds.
func (s samples) quantile(q float64) float64 {
	if len(s) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(s))[int(q*float64(len(s)-1)+0.5)].Seconds() * 1000
}

// between returns the times from each moment to the next.
func between(moments []time.Time) samples {
	slices.SortFunc(moments, time.Time.Compare)
	var s samples
	for i := 1; i < len(moments); i++ {
		s = append(s, moments[i].Sub(moments[i-1]))
	}
	return s
}

// report is what the benchmark found.
type report struct {
	Targets   []target  `json:"targets"`
	Latencies []latency `json:"latencies"`
	Rates     []rate    `json:"rates"`
	CPU       []cpuUse  `json:"cpu_ms_per_grant,omitempty"`
	PerGrant  perGrant  `json:"per_grant,omitzero"`
}

type perGrant struct {
	Transitions float64 `json:"state_transitions"`
	Events      float64 `json:"history_events"`
}

type target struct {
	Name   string  `json:"name"`
	Value  float64 `json:"value"`
	Target float64 `json:"target"`
	Met    bool    `json:"met"`
	// AtLeast means that more is better.
	AtLeast bool `json:"at_least"`
}

type latency struct {
	Name string  `json:"name"`
	P50  float64 `json:"p50_ms"`
	P99  float64 `json:"p99_ms"`
	N    int     `json:"samples"`
}

type rate struct {
	Name      string  `json:"name"`
	PerSecond float64 `json:"per_second"`
}

// show prints a result as it comes.
func show(format string, args ...any) { fmt.Fprintf(os.Stderr, "  "+format+"\n", args...) }

func (r *report) atMost(name string, value, limit float64) {
	show("%s: %.2f, wanted at most %g", name, value, limit)
	r.Targets = append(r.Targets, target{Name: name, Value: value, Target: limit, Met: value <= limit})
}

func (r *report) atLeast(name string, value, limit float64) {
	show("%s: %.2f, wanted at least %g", name, value, limit)
	r.Targets = append(r.Targets, target{Name: name, Value: value, Target: limit, Met: value >= limit, AtLeast: true})
}

// latency records the samples and returns their median, in milliseconds.
func (r *report) latency(name string, s samples) float64 {
	show("%s: %.1f ms", name, s.quantile(0.5))
	r.Latencies = append(r.Latencies, latency{Name: name, P50: s.quantile(0.5), P99: s.quantile(0.99), N: len(s)})
	return s.quantile(0.5)
}

func (r *report) rate(name string, n int, d time.Duration) float64 {
	show("%s: %.1f a second", name, float64(n)/d.Seconds())
	r.Rates = append(r.Rates, rate{name, float64(n) / d.Seconds()})
	return float64(n) / d.Seconds()
}

func (r *report) print(out io.Writer, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(out).Encode(r)
	}
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "LATENCY\tP50 MS\tP99 MS\tSAMPLES")
	for _, l := range r.Latencies {
		fmt.Fprintf(w, "%s\t%.1f\t%.1f\t%d\n", l.Name, l.P50, l.P99, l.N)
	}
	fmt.Fprintln(w, "\t\t\t\nRATE\tPER SECOND\t\t")
	for _, rate := range r.Rates {
		fmt.Fprintf(w, "%s\t%.1f\t\t\n", rate.Name, rate.PerSecond)
	}
	for _, c := range r.CPU {
		fmt.Fprintf(w, "\t\t\t\nPROCESSOR, %s\tMS A GRANT\t\t\n", c.Name)
		fmt.Fprintf(w, "client\t%.1f\t\t\nserver\t%.1f\t\t\nTemporal\t%.1f\t\t\nPostgreSQL\t%.1f\t\t\nClickHouse\t%.1f\t\t\n",
			c.Client, c.Server, c.Temporal, c.PostgreSQL, c.ClickHouse)
	}
	if r.PerGrant.Events > 0 {
		fmt.Fprintf(w, "\t\t\t\nIN TEMPORAL\tPER GRANT\t\t\nstate transitions\t%.1f\t\t\nhistory events\t%.1f\t\t\n", r.PerGrant.Transitions, r.PerGrant.Events)
	}
	fmt.Fprintln(w, "\t\t\t\nTARGET\tVALUE\tWANTED\tMET")
	for _, t := range r.Targets {
		bound, met := "≤", "no"
		if t.AtLeast {
			bound = "≥"
		}
		if t.Met {
			met = "yes"
		}
		fmt.Fprintf(w, "%s\t%.2f\t%s %g\t%s\n", t.Name, t.Value, bound, t.Target, met)
	}
	return w.Flush()
}
