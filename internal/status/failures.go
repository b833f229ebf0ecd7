package status

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

const (
	failuresKept = 5
	maxTextBytes = 200
	maxPerSecond = 100
)

// Failure is a request that claimed a bot and was not verified. Its text comes from that request.
type Failure struct {
	Time   time.Time     `json:"time"`
	Reason reason.Reason `json:"reason"`
	Detail string        `json:"detail"`
	// Client is invalid if the address is unknown.
	Client netip.Addr `json:"client,omitzero"`
	Host   string     `json:"host"`
	// Path has no query.
	Path string `json:"path"`
}

// Failures keeps the last few of each bot. It is safe for concurrent use, and the zero value is ready.
type Failures struct {
	bots sync.Map // from a name to its *recent
}

// recent keeps impostors apart, so that a flood of them does not hide why the real bot fails.
type recent struct {
	mu                sync.Mutex
	impostors, others ring
}

type ring struct {
	failures [failuresKept]Failure
	next     int
	// added counts the failures of the second that began at this Unix time.
	second int64
	added  int
}

// Add calls describe for the failure's text, unless it drops the failure. It never waits, so it drops
// one that comes while another of the same bot is being added, and most of those in a flood. The
// name must be one from the config or the catalog, as each takes memory.
func (f *Failures) Add(name string, why reason.Reason, now time.Time, describe func() Failure) {
	value, found := f.bots.Load(name)
	if !found {
		value, _ = f.bots.LoadOrStore(name, new(recent))
	}
	bot := value.(*recent)
	if !bot.mu.TryLock() {
		return
	}
	defer bot.mu.Unlock()
	r := &bot.others
	if why == reason.Impostor {
		r = &bot.impostors
	}
	if r.second != now.Unix() {
		r.second, r.added = now.Unix(), 0
	}
	if r.added++; r.added > maxPerSecond {
		return
	}
	failure := describe()
	failure.Time, failure.Reason = now, why
	failure.Detail, failure.Host, failure.Path = shorten(failure.Detail), shorten(failure.Host), shorten(failure.Path)
	r.failures[r.next], r.next = failure, (r.next+1)%failuresKept
}

// shorten always copies, since text may be a small part of a large request.
func shorten(text string) string {
	if len(text) > maxTextBytes {
		return strings.ToValidUTF8(text[:maxTextBytes], "") + "…"
	}
	return strings.Clone(text)
}

// query finds that of any URL which a detail quotes.
var query = regexp.MustCompile(`\?[^\s"]+`)

// Of returns a bot's failures, the latest first.
func (f *Failures) Of(name string) []Failure {
	value, found := f.bots.Load(name)
	if !found {
		return nil
	}
	bot := value.(*recent)
	bot.mu.Lock()
	all := slices.Concat(bot.impostors.failures[:], bot.others.failures[:])
	bot.mu.Unlock()
	all = slices.DeleteFunc(all, func(failure Failure) bool { return failure.Reason == "" })
	for i := range all {
		all[i].Detail = query.ReplaceAllString(all[i].Detail, "?…")
	}
	slices.SortFunc(all, func(a, b Failure) int { return b.Time.Compare(a.Time) })
	return all
}
