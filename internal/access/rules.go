// Package access decides what a bot may do, given the verdict on its request.
//
// [New] checks a site's options. The handler then asks [Rules.Require] and [Rules.Decide] about each
// request, and turns their decisions into answers. A claim is enough to refuse a request, but never
// to admit one.
package access

import (
	"errors"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/robots"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

// Config is one handler's options, and what they may refer to.
type Config struct {
	// Require, Block and Exempt are the entries of all the lines of those options.
	Require, Block, Exempt []string
	// Limits are in the order written, as the first that selects a bot holds.
	Limits []Limit
	// Observe makes block, robots and limit record what they would do, and refuse nothing.
	Observe bool
	// Robots is nil without the option. It returns nil until a copy has loaded.
	Robots func() *robots.File

	// Bots are all that the handler's verifier knows, one for each name, each URL normalised to its ID.
	// UserAgents is empty for a bot that cannot be claimed here. The slice must not change afterwards.
	Bots []verifier.Bot
	// Registries and Discover say whether agents that are not among Bots can verify.
	Registries, Discover bool

	// Budgets outlives configs, and Site is this handler's stable key in it. If Budgets is nil, the
	// rules have budgets of their own.
	Budgets *Budgets
	Site    string
}

// Limit is one line of the limit option.
type Limit struct {
	Who  []string
	Rate string // such as "10/s" or "600/1m"
}

// ConfigError says which part of a [Config] is wrong.
type ConfigError struct {
	Option string // "require", "block", "exempt" or "limit"
	Index  int    // the place among Limits
	Entry  string // the entry at fault, or empty if it is the rate
	Err    error
}

func (e *ConfigError) Error() string { return e.Option + ": " + e.Err.Error() }

func (e *ConfigError) Unwrap() error { return e.Err }

// Request is what the rules know of a request.
type Request struct {
	Verdict *verifier.Verdict
	// Target is as it arrived, before any rewrite.
	Method, Target, UserAgent string
	// Client returns the client's address, or an invalid one if that is unknown. It is called only
	// when a limit applies to an unproved claim.
	Client func() netip.Addr
}

// Action is what block, robots or limit did to a request, or would have done under observe.
type Action string

// The actions. It is empty if none of those options objects.
const (
	Blocked    Action = "blocked"
	Disallowed Action = "disallowed"
	Limited    Action = "limited"
)

// Decision is the answer for one request. The zero value lets it pass.
type Decision struct {
	// Status is that of the refusal. It is 0 if the request may pass, also under observe.
	Status int
	Action Action
	// Rule is the one that objects: "block purpose=training", "Disallow: /x", "limit * 10/s" or
	// "require partner".
	Rule string
	// RetryAfter is a whole number of seconds, or 0 if waiting would not help.
	RetryAfter time.Duration
	// AskSignature says that the answer should have an Accept-Signature header.
	AskSignature bool
}

// Rules are one handler's checked options. They are safe for concurrent use.
type Rules struct {
	bots                   *roster
	require, block, exempt Selector
	requireRule            string
	limits                 []limit
	limited                Selector // has the entries of all the limits
	budgets                *siteBudgets
	observe                bool
	robots                 func() *robots.File
	published              atomic.Pointer[published]
}

// New checks a config. Its error is a [*ConfigError].
func New(c Config) (*Rules, error) {
	r := &Rules{bots: newRoster(&c), observe: c.Observe, robots: c.Robots}
	if err := r.bots.read(&r.require, requireOption, 0, c.Require); err != nil {
		return nil, err
	}
	r.requireRule = requireOption + " " + strings.Join(c.Require, " ")
	if err := r.bots.read(&r.block, blockOption, 0, c.Block); err != nil {
		return nil, err
	}
	if err := r.bots.read(&r.exempt, exemptOption, 0, c.Exempt); err != nil {
		return nil, err
	}
	for i, line := range c.Limits {
		if err := r.addLimit(line); err != nil {
			err.Index = i
			return nil, err
		}
	}
	if len(c.Limits) > 0 {
		if c.Budgets == nil {
			c.Budgets = NewBudgets()
		}
		r.budgets = c.Budgets.site(c.Site)
	}
	return r, nil
}

func (r *Rules) addLimit(line Limit) *ConfigError {
	if len(line.Who) == 0 {
		return &ConfigError{Option: limitOption, Err: errors.New("say which bots to limit, such as * for each of them")}
	}
	if err := r.bots.read(&r.limited, limitOption, len(r.limits), line.Who); err != nil {
		return err
	}
	rate, err := parseRate(line.Rate)
	if err != nil {
		return &ConfigError{Option: limitOption, Err: err}
	}
	who := strings.Join(line.Who, " ")
	r.limits = append(r.limits, limit{rate: rate, who: who, rule: limitOption + " " + who + " " + line.Rate})
	return nil
}

// Decide applies block, robots and limit, in that order. A request that passes the first two spends
// from its budget, so ask once for each request.
func (r *Rules) Decide(req *Request) Decision {
	if r.robots == nil && !claimsBot(req.Verdict) {
		return Decision{}
	}
	d := r.decide(req)
	if r.observe {
		return Decision{Action: d.Action, Rule: d.Rule}
	}
	return d
}

func (r *Rules) decide(req *Request) Decision {
	if IsRobotsTxt(req.Method, req.Target) {
		return Decision{}
	}
	var buffer [2]identity
	ids := r.bots.appendIdentities(buffer[:0], req.Verdict)
	for i := range ids {
		if rule := r.blockRule(&ids[i]); rule != "" {
			return Decision{Status: http.StatusForbidden, Action: Blocked, Rule: rule}
		}
	}
	if rule := r.robotsRule(req, ids); rule != "" {
		return Decision{Status: http.StatusForbidden, Action: Disallowed, Rule: rule}
	}
	return r.spend(req, ids)
}

// blockRule returns the rule that blocks id, or "".
func (r *Rules) blockRule(id *identity) string {
	if e := r.block.find(id); e != nil && !r.exempts(id) {
		return e.rule
	}
	return ""
}

func (r *Rules) exempts(id *identity) bool { return !id.impostor && r.exempt.find(id) != nil }

// IsRobotsTxt reports whether a request asks for /robots.txt, which block, robots and limit never refuse.
func IsRobotsTxt(method, target string) bool {
	return httpsig.IsGetOrHead(method) && robots.IsRobotsTxt(target)
}
