package fetch

import (
	"bytes"
	"io"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/textfile"
)

// Forever is a duration without end, for [Kind.MaxStale] and for the idle time of [Open].
const Forever time.Duration = 1<<63 - 1

// Kind says how documents of one type are fetched, read and kept. Documents are told apart by the
// address of their Kind, so declare each as a package-level variable.
type Kind[T any] struct {
	// Noun names the kind in logs, and is its folder in storage.
	Noun string
	// Accept, if set, returns the Accept header for a URL.
	Accept func(source string) string
	// Limit is the size of the largest body, in bytes.
	Limit int64
	// Truncate keeps the lines within Limit of a larger body, which is otherwise an error.
	Truncate bool
	// Parse reads a body, which is UTF-8 without a byte order mark. It must not change it.
	Parse func(body []byte) (*T, error)
	// Skipped, if set, describes what Parse left out. It is logged once for each change.
	Skipped func(*T) string

	// An answer is fresh for as long as its header says, within MinFresh and MaxFresh, or else for
	// DefaultFresh. MinFresh is at least a minute, which is also how long a file is fresh.
	MinFresh, DefaultFresh, MaxFresh time.Duration
	// MaxStale is how long past its freshness the last good copy outlasts failures.
	MaxStale time.Duration
	// Revocable has [Document.Latest] withhold the last good copy while the source fails, since
	// removing or emptying such a file is a way to revoke what it lists.
	Revocable bool

	// Redirects is how many HTTPS redirects are followed, to public hosts or the source's own.
	Redirects int
	// RedirectFix tells the operator what to do about a redirect that is not followed.
	RedirectFix string
	// AllowHTTP permits http:// sources.
	AllowHTTP bool
	// Stored keeps the documents in [Storage], except for files.
	Stored bool
}

// minFresh also applies to no-store: a fetch for every request would hurt the host as much as us.
const minFresh = time.Minute

// lastGood returns the copy that s holds, or nil if that is revoked.
func (k *Kind[T]) lastGood(s *state[T]) *T {
	if k.Revocable && s.err != nil {
		return nil
	}
	return s.value
}

func (k *Kind[T]) freshnessLimits() freshnessLimits {
	least := max(k.MinFresh, minFresh)
	return freshnessLimits{least: least, unstated: max(k.DefaultFresh, least), most: max(k.MaxFresh, least)}
}

func (k *Kind[T]) request(source string) request {
	r := request{url: source, accept: "*/*", read: k.readText, redirects: k.Redirects, redirectFix: k.RedirectFix}
	if k.Accept != nil {
		r.accept = k.Accept(source)
	}
	return r
}

func (k *Kind[T]) readText(r io.Reader) ([]byte, error) {
	if !k.Truncate {
		return textfile.ReadAll(r, k.Limit)
	}
	data, err := io.ReadAll(io.LimitReader(r, k.Limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(data)) <= k.Limit {
		return textfile.Decode(data)
	}
	text, err := textfile.Decode(data[:k.Limit])
	// Half a line can mean much more than the whole: "Disallow: /" is the start of every rule.
	return text[:bytes.LastIndexAny(text, "\r\n")+1], err
}

func (k *Kind[T]) skipped(value *T) string {
	if k.Skipped == nil || value == nil {
		return ""
	}
	return k.Skipped(value)
}
