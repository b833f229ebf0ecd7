// Package traffic counts what bots did, from the entries of an access log. A [Counter] takes the entries,
// in any order and in bounded memory. Its [Report] can be written for a terminal, as a page or as JSON.
package traffic

import (
	"cmp"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/accesslog"
	"github.com/caddy-web-bot-auth/webbotauth/internal/top"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// The limits that bound the memory.
const (
	// maxBots holds for bots with a name, and again for those that have only a URL. Strangers can make
	// up the second kind, and so must not displace the first.
	maxBots = 5000
	// maxUnprovedAgents is the part of maxBots that signatures may take which did not verify.
	maxUnprovedAgents = 1000
	maxAgentBytes     = 2048
	// listCapacity is that of each top list. The lists of paths and rules lose half of theirs
	// whenever all bots' together hold more than sharedCapacity.
	listCapacity   = 10_000
	sharedCapacity = 50_000
)

// The rows that stand for more than one client. No bot's name has parentheses.
const (
	furtherBots     = "(further bots)"
	unlistedSigners = "(unlisted signers)"
	otherClients    = "(other clients)"
)

// Counter counts entries. It is not safe for concurrent use.
type Counter struct {
	filter  Filter
	catalog *catalog

	all, allBots Counts
	first, last  time.Time
	left         LeftOut

	// byAgent has the signers that their entries do not name. The first release named a signer only when
	// it verified, so nameOf notes those names for the failures.
	byName, byAgent           map[string]*tally
	nameOf                    map[string]string
	further, unlisted, others *tally
	capacity                  int

	timeline                        timeline
	sites, otherSites               top.List
	impostors, posingAs, fakedPaths top.List
	signers, otherUserAgents        top.List
}

// NewCounter returns a counter that finds claims of the given bots in entries that have no verdict.
func NewCounter(bots []verifier.Bot, filter Filter) *Counter {
	c := &Counter{
		filter: filter, catalog: newCatalog(bots), capacity: listCapacity, timeline: newTimeline(),
		byName: map[string]*tally{}, byAgent: map[string]*tally{}, nameOf: map[string]string{},
		further: newTally(furtherBots, listCapacity), unlisted: newTally(unlistedSigners, listCapacity),
		others: newTally(otherClients, listCapacity),
		left:   LeftOut{Lines: accesslog.Skipped{}},
	}
	for _, list := range []*top.List{&c.sites, &c.otherSites, &c.impostors, &c.posingAs, &c.fakedPaths, &c.signers, &c.otherUserAgents} {
		list.Resize(listCapacity)
	}
	return c
}

// Skip notes lines that were not entries.
func (c *Counter) Skip(lines accesslog.Skipped) {
	for problem, count := range lines {
		c.left.Lines[problem] += count
	}
}

// Add counts one entry.
func (c *Counter) Add(e *accesslog.Entry) {
	if !c.selects(e) {
		return
	}
	c.all.add(e)
	c.addTime(e.Time)

	who := c.catalog.identify(e)
	if who.name == "" && who.agent == "" && !e.Verdict.Verified {
		c.addOther(e)
	} else {
		c.addBot(e, who)
	}
	if c.all.Requests%8192 == 0 {
		c.trimLists()
	}
}

func (c *Counter) selects(e *accesslog.Entry) bool {
	switch {
	case !c.filter.Site.selects(e):
		c.left.OtherSite++
		c.otherSites.Add(clip(e.Host))
		return false
	case e.Time.IsZero():
		c.left.Undated++
		return c.filter.Since.IsZero()
	case e.Time.Before(c.filter.Since):
		c.left.Earlier++
		return false
	}
	return true
}

func (c *Counter) addTime(t time.Time) {
	if t.After(c.last) {
		c.last = t
	}
	if !t.IsZero() && (c.first.IsZero() || t.Before(c.first)) {
		c.first = t
	}
}

// addOther counts a request that claims no bot, if a proof of it failed or it met a rule.
func (c *Counter) addOther(e *accesslog.Entry) {
	if v := &e.Verdict; v.Reason != "" || v.Refused || v.Action != "" {
		c.others.add(e)
		c.otherUserAgents.Add(clip(e.UserAgent))
	}
}

func (c *Counter) addBot(e *accesslog.Entry, who identity) {
	v := &e.Verdict
	c.allBots.add(e)
	bot := c.tallyOf(who, v.Verified)
	if bot != c.further {
		bot.label(who.operator, who.purpose)
	}
	bot.add(e)
	c.timeline.add(e.Time, bot, isImpostor(e))
	host, _ := splitHost(e.Host)
	c.sites.Add(clip(host))

	switch {
	case v.Verified:
		c.noteName(who.agent, bot)
	case isImpostor(e):
		c.impostors.Add(clip(e.Client))
		c.posingAs.Add(join(e.Client, who.name))
		c.fakedPaths.Add(pathOf(e))
	}
	if !v.Verified && who.agent != "" && (who.name == "" || v.Reason == reason.UnknownAgent) {
		c.signers.Add(join(string(v.Reason), who.agent))
	}
}

func (c *Counter) tallyOf(who identity, verified bool) *tally {
	switch {
	case who.name != "":
		return cmp.Or(c.tallyIn(c.byName, clip(who.name), maxBots), c.further)
	case verified:
		return cmp.Or(c.tallyIn(c.byAgent, who.agent, maxBots), c.further)
	}
	return cmp.Or(c.tallyIn(c.byAgent, who.agent, maxUnprovedAgents), c.unlisted)
}

// tallyIn returns nil if a new tally would pass the limit.
func (c *Counter) tallyIn(tallies map[string]*tally, key string, limit int) *tally {
	if bot := tallies[key]; bot != nil {
		return bot
	}
	if len(tallies) >= limit || key == "" || len(key) > maxAgentBytes {
		return nil
	}
	bot := newTally(key, c.capacity)
	tallies[bot.name] = bot
	return bot
}

func (c *Counter) noteName(agent string, bot *tally) {
	isNew := agent != "" && c.nameOf[agent] == "" && len(c.nameOf) < maxBots && len(agent) <= maxAgentBytes
	if isNew && c.byName[bot.name] == bot {
		c.nameOf[agent] = bot.name
	}
}

// tallies yields every tally.
func (c *Counter) tallies(yield func(*tally) bool) {
	for _, group := range []map[string]*tally{c.byName, c.byAgent, {furtherBots: c.further, unlistedSigners: c.unlisted, otherClients: c.others}} {
		for _, t := range group {
			if !yield(t) {
				return
			}
		}
	}
}

// trimLists takes from the longest lists, so that one bot's flood of paths leaves the others' exact.
func (c *Counter) trimLists() {
	held := 0
	for t := range c.tallies {
		held += t.paths.Len() + t.rules.Len()
	}
	if held <= sharedCapacity {
		return
	}
	c.capacity /= 2
	for t := range c.tallies {
		t.resize(c.capacity)
	}
	c.trimLists()
}

// rowOf returns the tally that t is reported in. A signer that never verified has no row of its own.
func (c *Counter) rowOf(t *tally) *tally {
	if c.byAgent[t.name] != t || t.Verified > 0 {
		return t
	}
	return cmp.Or(c.byName[c.nameOf[t.name]], c.unlisted)
}
