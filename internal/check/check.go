// Package check tests a key directory against what the draft and Cloudflare require of one.
package check

import (
	"fmt"
	"mime"
	"net/http"
	"slices"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/directory"
)

// Level is how a requirement fared.
type Level string

// The levels.
const (
	Pass    Level = "pass"
	Warning Level = "warning" // verifiers can use the directory, but it should change
	Failure Level = "failure" // some verifier refuses the directory, or one of its keys
)

// Finding is the outcome of one requirement. Its text may quote the directory.
type Finding struct {
	Level  Level  `json:"level"`
	Check  string `json:"check"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// Report is the findings in order. It ends early where a failure leaves nothing to examine.
type Report struct {
	URL string `json:"url"`
	// OK means that no finding is a failure.
	OK       bool      `json:"ok"`
	Findings []Finding `json:"findings"`
	Next     string    `json:"next"`
}

// Directory fetches and examines the key set at address: a URL, an origin or a bare host.
func Directory(fetcher *directory.Fetcher, address string, now time.Time) *Report {
	if !agents.IsURL(address) {
		address = "https://" + address
	}
	c := &checker{now: now}
	var err error
	if c.url, err = agents.Parse(address); err != nil {
		c.add(Failure, "https", "Give the https:// origin or URL that the bot sends as Signature-Agent.", "%v", err)
	} else if c.response, c.body, err = fetcher.Probe(c.url); err != nil { //nolint:bodyclose // Probe closes it
		c.add(Failure, "https", "Serve it over HTTPS with a certificate from a public CA. For a private CA, pass --ca-file.", "%v", err)
	} else {
		c.pass("https", "the host answers over HTTPS with a valid certificate")
		c.examine()
	}
	return c.report()
}

type checker struct {
	url      agents.URL
	response *http.Response
	body     []byte
	now      time.Time
	findings []Finding
}

func (c *checker) examine() {
	if !c.status() {
		return
	}
	c.location()
	c.mediaType()
	if set := c.keySet(); set != nil {
		c.keys(set)
		c.signatures(set)
	}
	c.caching()
}

func (c *checker) add(level Level, check, fix, format string, args ...any) {
	c.findings = append(c.findings, Finding{level, check, fmt.Sprintf(format, args...), fix})
}

func (c *checker) pass(check, format string, args ...any) { c.add(Pass, check, "", format, args...) }

func (c *checker) wellKnown() bool { return c.url.Domain() != "" }

// strictness is the level of a rule that binds only the well-known URL.
func (c *checker) strictness() Level {
	if c.wellKnown() {
		return Failure
	}
	return Warning
}

func (c *checker) report() *Report {
	r := &Report{URL: c.url.String(), Findings: c.findings, Next: "Fix the failures, and check again. Then register the URL with verifiers."}
	if r.OK = !slices.ContainsFunc(c.findings, func(f Finding) bool { return f.Level == Failure }); r.OK {
		r.Next = fmt.Sprintf("Register %s with verifiers: Cloudflare takes it in its dashboard, and a Caddy site in the line: agent <name> %s", r.URL, c.url.Short())
	}
	return r
}

func (c *checker) status() bool {
	switch code := c.response.StatusCode; {
	case code == http.StatusOK:
		c.pass("status", "200, with no redirect")
		return true
	case code/100 == 3:
		c.add(Failure, "status", "Verifiers follow no redirect. Serve the keys at this URL, or use the target as the bot's URL.",
			"%d, a redirect to %.300q", code, c.response.Header.Get("Location"))
	default:
		c.add(Failure, "status", "Serve the keys here to anyone, with no login or bot challenge.", "%d, not 200", code)
	}
	return false
}

func (c *checker) location() {
	if c.wellKnown() {
		c.pass("location", "the well-known path, which ties the keys to the domain")
	} else {
		c.add(Warning, "location", "For Cloudflare, serve the keys at "+agents.WellKnownPath+".", "not the well-known path, so the keys speak for no domain")
	}
}

func (c *checker) mediaType() {
	sent := c.response.Header.Get("Content-Type")
	mediaType, _, _ := mime.ParseMediaType(sent) // empty if it does not parse
	if mediaType == agents.MediaType || (!c.wellKnown() && (mediaType == "application/json" || mediaType == "application/jwk-set+json")) {
		c.pass("media_type", "%s", mediaType)
	} else {
		c.add(c.strictness(), "media_type", "Send Content-Type: "+agents.MediaType, "Content-Type is %.100q", sent)
	}
}

func (c *checker) caching() {
	const fix = "Send Cache-Control: max-age=3600"
	switch lifetime, stated := directory.Lifetime(c.response.Header, c.now); {
	case !stated:
		c.add(Warning, "caching", fix, "no lifetime is stated, so each verifier picks its own")
	case lifetime < time.Minute:
		c.add(Warning, "caching", fix, "cacheable for %v, so requests may have to wait for a fetch", lifetime)
	case lifetime > 24*time.Hour:
		c.add(Warning, "caching", fix, "cacheable for %v, and a removed key keeps working for as long", lifetime)
	default:
		c.pass("caching", "cacheable for %v", lifetime)
	}
}
