package page

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/tablelock/tablelock/lockengine"
)

// age gives a duration in its two largest units.
func age(d time.Duration) string {
	s := int(max(d, 0) / time.Second)
	two := func(big int, bigUnit string, small int, smallUnit string) string {
		if small == 0 {
			return fmt.Sprintf("%d%s", big, bigUnit)
		}
		return fmt.Sprintf("%d%s %d%s", big, bigUnit, small, smallUnit)
	}
	switch {
	case s < 60:
		return fmt.Sprintf("%ds", s)
	case s < 3600:
		return two(s/60, "m", s%60, "s")
	case s < 86400:
		return two(s/3600, "h", s/60%60, "m")
	}
	return two(s/86400, "d", s/3600%24, "h")
}

func seconds(s float64) string { return age(time.Duration(s * float64(time.Second))) }

func number[N int | int64](n N) string { return message.NewPrinter(language.English).Sprint(n) }

// count is a number with its noun.
func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return number(n) + " " + noun + "s"
}

func byteSize(n float64) string {
	units := []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB"}
	i := 0
	for ; n >= 1024 && i < len(units)-1; i++ {
		n /= 1024
	}
	return strconv.FormatFloat(n, 'f', min(i, 1), 64) + " " + units[i]
}

func capital(word string) string {
	if word == "" {
		return ""
	}
	return strings.ToUpper(word[:1]) + word[1:]
}

// joined puts a dot between those of the texts that are not empty.
func joined(texts ...string) string {
	var kept []string
	for _, text := range texts {
		if text != "" {
			kept = append(kept, text)
		}
	}
	return strings.Join(kept, " · ")
}

const utcLayout = time.DateTime + " MST"

var utcTime = regexp.MustCompile(`\d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC`)

// span is some words, and the time that follows them if there is one.
type span struct {
	words string
	at    time.Time
}

// spans finds the times in a message, so that they can be shown in the viewer's zone.
func spans(text string) []span {
	var all []span
	text, done := forPage(text), 0
	for _, at := range utcTime.FindAllStringIndex(text, -1) {
		if t, err := time.Parse(utcLayout, text[at[0]:at[1]]); err == nil {
			all, done = append(all, span{text[done:at[0]], t}), at[1]
		}
	}
	return append(all, span{words: text[done:]})
}

func iso(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func tableLink(name string) string { return link("/table", "name", name) }
func jobLink(id string) string     { return link("/job", "id", id) }

// tone is the colour of a state. It always comes with an icon and a word.
type tone string

const (
	plain  tone = "plain"
	good   tone = "good"
	active tone = "active"
	warn   tone = "warn"
	bad    tone = "bad"
)

// look is how a state is drawn.
type look struct {
	tone tone
	icon string
}

// lookOf covers the states of holders, tables, changes and jobs.
func lookOf(state string) look {
	switch state {
	case "held":
		return look{good, "lock"}
	case "releasing":
		return look{active, "hourglass"}
	case "stale":
		return look{bad, "alert"}
	case "long-held", "long wait":
		return look{warn, "clock"}
	case "pending", "queued", "waiting", "offered", "paused":
		return look{warn, "pause"}
	case "running":
		return look{active, "play"}
	case "preparing", "starting", "copying", "catching up", "swapping", "cleaning up", "cancelling":
		return look{active, "hourglass"}
	case "applied", "completed", "ready to swap":
		return look{good, "check"}
	case "failed":
		return look{bad, "cross"}
	case "aborted":
		return look{bad, "stop"}
	case "free":
		return look{plain, "unlock"}
	}
	return look{plain, "stop"}
}

func (t tone) icon() string {
	switch t {
	case good:
		return "check"
	case warn, bad:
		return "alert"
	}
	return "info"
}

// toast is a short report in the corner of the window.
type toast struct {
	// id, if set, makes it replace an earlier toast of that id.
	id                         string
	tone                       tone
	title, subject, text, link string
	// way, if set, is how to go on, in place of the link to a job.
	way wayOut
	// follow, if set, is an address that answers with the toast as it is by then.
	follow string
}

func refusal(title string, e *lockengine.Error) toast {
	return toast{tone: bad, title: title, text: sentence(e.Message)}
}

// pager says which part of a list is shown. It counts from 1.
type pager struct{ first, last, total, page int }

func paged[T any](items []T, page string, size int) ([]T, pager) {
	n, _ := strconv.Atoi(page) // Anything else is the first page.
	p := pagerOf(len(items), n, size)
	return items[p.first-1 : p.last], p
}

// pagerOf takes a page past the last for the last.
func pagerOf(total, n, size int) pager {
	n = max(1, min(n, (total+size-1)/size))
	return pager{(n-1)*size + 1, min(n*size, total), total, n}
}

// idOf makes an element's id out of any text.
func idOf(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("e%x", sum[:8])
}
