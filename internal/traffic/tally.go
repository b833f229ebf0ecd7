package traffic

import (
	"strconv"
	"strings"

	"github.com/caddy-web-bot-auth/webbotauth/internal/accesslog"
	"github.com/caddy-web-bot-auth/webbotauth/internal/top"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// Counts are exact. Verified, Impostors and Unproved add up to Requests.
type Counts struct {
	Requests  uint64 `json:"requests"`
	Verified  uint64 `json:"verified"`
	Impostors uint64 `json:"impostors"`
	Unproved  uint64 `json:"unproved"`
	// Unchecked are those of Unproved that the server gave no verdict on.
	Unchecked uint64 `json:"unchecked"`
	Refused   uint64 `json:"refused"`
	// WouldRefuse are the requests that passed only because of `observe`.
	WouldRefuse uint64 `json:"would_refuse"`
	// Disallowed are the requests that violated robots.txt, refused or not. An impostor's do not count.
	Disallowed uint64 `json:"disallowed"`
	Bytes      uint64 `json:"bytes"`
}

func (c *Counts) add(e *accesslog.Entry) {
	v := &e.Verdict
	c.Requests++
	c.Bytes += e.Size
	switch {
	case v.Verified:
		c.Verified++
	case isImpostor(e):
		c.Impostors++
	case failureOf(v) == "":
		c.Unchecked++
		c.Unproved++
	default:
		c.Unproved++
	}
	if v.Refused {
		c.Refused++
	} else if v.Action != "" {
		c.WouldRefuse++
	}
	if v.Action == "disallowed" && !isImpostor(e) {
		c.Disallowed++
	}
}

func (c *Counts) merge(other Counts) {
	c.Requests += other.Requests
	c.Verified += other.Verified
	c.Impostors += other.Impostors
	c.Unproved += other.Unproved
	c.Unchecked += other.Unchecked
	c.Refused += other.Refused
	c.WouldRefuse += other.WouldRefuse
	c.Disallowed += other.Disallowed
	c.Bytes += other.Bytes
}

// failureOf is the verdict's reason, or "untagged" for a signature that is not for Web Bot Auth, which
// is the only verdict that has a detail and no reason.
func failureOf(v *accesslog.Verdict) string {
	if !v.Verified && v.Reason == "" && v.Detail != "" {
		return "untagged"
	}
	return string(v.Reason)
}

func isImpostor(e *accesslog.Entry) bool { return e.Verdict.Reason == reason.Impostor }

// tally is all that is known of one bot.
type tally struct {
	name, operator, purpose string
	Counts
	proofs, statuses, failures top.List
	paths, rules               top.List
}

// maxWords is more than there are proofs, statuses or reasons, so their counts are exact.
const maxWords = 100

func newTally(name string, capacity int) *tally {
	t := &tally{name: name}
	t.proofs.Resize(maxWords)
	t.statuses.Resize(maxWords)
	t.failures.Resize(maxWords)
	t.resize(capacity)
	return t
}

func (t *tally) resize(capacity int) {
	t.paths.Resize(capacity)
	t.rules.Resize(capacity)
}

// label keeps the first operator and purpose that the log gives.
func (t *tally) label(operator, purpose string) {
	if t.operator == "" {
		t.operator = clip(operator)
	}
	if t.purpose == "" {
		t.purpose = clip(purpose)
	}
}

func (t *tally) add(e *accesslog.Entry) {
	v := &e.Verdict
	t.Counts.add(e)
	t.statuses.Add(strconv.Itoa(e.Status))
	if v.Verified {
		t.proofs.Add(clip(v.Method))
	} else if failureOf(v) != "" {
		t.failures.Add(clip(failureOf(v)))
	}
	if !isImpostor(e) {
		t.paths.Add(pathOf(e))
	}
	if v.Refused || v.Action != "" {
		t.rules.Add(join(strconv.FormatBool(v.Refused), strconv.FormatBool(isImpostor(e)), v.Action, v.Rule))
	}
}

func (t *tally) merge(other *tally) {
	t.Counts.merge(other.Counts)
	t.proofs.Merge(&other.proofs)
	t.statuses.Merge(&other.statuses)
	t.failures.Merge(&other.failures)
	t.paths.Merge(&other.paths)
	t.rules.Merge(&other.rules)
}

// pathOf leaves out the query, which may hold secrets, and would split one page into many.
func pathOf(e *accesslog.Entry) string {
	path, _, _ := strings.Cut(e.URI, "?")
	return clip(path)
}

const maxTextBytes = 200

// clip bounds the memory that a text from the log can take.
func clip(text string) string {
	if len(text) <= maxTextBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxTextBytes], "") + "…"
}

// join makes one key for a top list from several texts. Caddy's log is UTF-8, which never has the separator.
func join(parts ...string) string {
	for i, part := range parts {
		parts[i] = clip(part)
	}
	return strings.Join(parts, separator)
}

// split returns the n parts of a key that join made.
func split(key string, n int) []string { return strings.SplitN(key, separator, n) }

const separator = "\xff"
