package dataflow

import (
	"encoding/json"
	"io"
	"net/url"
	"path/filepath"
)

// The parts of SARIF 2.1.0 that are written.
type (
	sarifLog struct {
		Schema  string     `json:"$schema"`
		Version string     `json:"version"`
		Runs    []sarifRun `json:"runs"`
	}
	sarifRun struct {
		Tool struct {
			Driver struct {
				Name  string      `json:"name"`
				Rules []sarifRule `json:"rules"`
			} `json:"driver"`
		} `json:"tool"`
		Results []sarifResult `json:"results"`
	}
	sarifRule struct {
		ID          string    `json:"id"`
		Description sarifText `json:"shortDescription"`
	}
	sarifText struct {
		Text string `json:"text"`
	}
	sarifResult struct {
		Rule      string          `json:"ruleId"`
		Level     string          `json:"level"`
		Message   sarifText       `json:"message"`
		Locations []sarifLocation `json:"locations"`
	}
	sarifLocation struct {
		Physical struct {
			Artifact struct {
				URI string `json:"uri"`
			} `json:"artifactLocation"`
			Region struct {
				StartLine int `json:"startLine"`
			} `json:"region"`
		} `json:"physicalLocation"`
	}
)

const (
	ruleUnreadable = "unreadable"
	ruleUnchecked  = "unchecked"
	ruleNote       = "note"
)

// WriteSARIF writes reports as a SARIF 2.1.0 log. Certain stalls and files that
// could not be checked are errors, and other findings and unchecked parts are
// warnings. A finding that several reports share, as a job and its
// transformation do, appears once.
func WriteSARIF(w io.Writer, reports []*Report) error {
	run := sarifRun{Results: []sarifResult{}}
	run.Tool.Driver.Name = "tablelock"
	run.Tool.Driver.Rules = []sarifRule{
		{string(Deadlock), sarifText{"Steps wait for each other once a hop is full"}},
		{string(SameTable), sarifText{"One transformation reads and writes the same table"}},
		{ruleUnreadable, sarifText{"The file could not be checked"}},
		{ruleUnchecked, sarifText{"Part of the flow was not checked"}},
		{ruleNote, sarifText{"Part of the flow was ignored"}},
	}
	seen := map[[2]string]bool{}
	add := func(rule, level, text, path string, line int) {
		if key := [2]string{filepath.Clean(path), text}; !seen[key] {
			seen[key] = true
			run.Results = append(run.Results, sarifResult{rule, level, sarifText{text}, []sarifLocation{locate(path, line)}})
		}
	}
	for _, r := range reports {
		if r.Error != nil {
			add(ruleUnreadable, "error", *r.Error, r.Path, r.ErrorLine)
		}
		for _, f := range r.Findings {
			level := "warning"
			if f.Grade == Certain {
				level = "error"
			}
			add(string(f.Kind), level, f.Explanation, f.File, f.Line)
		}
		for _, u := range r.Unchecked {
			add(ruleUnchecked, "warning", u.Reason, u.File, u.Line)
		}
		for _, note := range r.Remarks() {
			add(ruleNote, "note", note, r.Path, 1)
		}
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(sarifLog{"https://json.schemastore.org/sarif-2.1.0.json", "2.1.0", []sarifRun{run}})
}

func locate(path string, line int) (l sarifLocation) {
	address := url.URL{Path: filepath.ToSlash(filepath.Clean(path))}
	if filepath.IsAbs(path) {
		address.Scheme = "file"
	}
	l.Physical.Artifact.URI, l.Physical.Region.StartLine = address.String(), max(line, 1)
	return l
}
