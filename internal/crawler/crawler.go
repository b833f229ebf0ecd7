// Package crawler proves a bot that does not sign, by the address that its request comes from.
package crawler

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/address"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// maxAgeToAccuse is the age up to which a list is trusted to be complete. An older one still proves
// the addresses that it has, but its operator may have added more.
const maxAgeToAccuse = time.Hour

const noDNSAnswer = "DNS gave no answer in time, or its limit was reached"

// Crawler holds what is known of a bot's addresses.
type Crawler struct {
	// Ranges are those that the config states. It may be nil.
	Ranges *address.Ranges
	Lists  []*List
	// Suffixes are the domains under which the bot's addresses have their PTR names.
	Suffixes []string
	Resolver *address.Resolver
	// OtherSenders is set if honest requests with the bot's token come from other addresses too.
	OtherSenders bool
}

// Evidence is what proved an address.
type Evidence int

// The kinds of evidence.
const (
	None     Evidence = iota
	Listed            // The address is in the bot's ranges.
	Resolved          // Reverse and forward DNS give the address to the bot.
)

// Prove is the security argument for a request that claims to be the crawler. The first case that
// fits decides. It calls the request an impostor only when every other explanation is ruled out,
// since refusing a real search engine takes pages out of its index.
func (c *Crawler) Prove(ctx context.Context, client address.Client) (Evidence, reason.Failure) {
	if c.Ranges == nil && len(c.Lists)+len(c.Suffixes) == 0 {
		return None, reason.Unverifiable.Because("the bot's operator publishes no addresses to check")
	}
	if !client.Addr.IsValid() {
		return None, reason.UnknownClient.Because("the client's address is unknown")
	}
	evidence, doubt := c.lookUp(ctx, client.Addr, client.Addr)
	if evidence != None {
		return evidence, reason.Failure{}
	}
	if address.Private(client.Addr) {
		return None, reason.UnknownClient.Because("the client's address is private")
	}
	if address.StandIn(client.Addr) {
		return None, reason.UnknownClient.Because("a proxy or a translator has replaced the client's address")
	}
	// Anyone can write these addresses, so they never prove the bot. They only keep us from accusing.
	for _, forwarded := range slices.Compact([]netip.Addr{client.Behind, client.Origin}) {
		if !forwarded.IsValid() {
			continue
		}
		if doubt == noDNSAnswer {
			ctx = noWait // The request has waited for DNS once already.
		}
		behind, doubtBehind := c.lookUp(ctx, client.Addr, forwarded)
		if behind != None {
			return None, reason.UnknownClient.Because("the bot's address was forwarded by a proxy that is not trusted")
		}
		doubt = cmp.Or(doubtBehind, doubt)
	}
	switch {
	case doubt != "":
		return None, reason.AddressesUnavailable.Because(doubt)
	case c.OtherSenders:
		return None, reason.Unverifiable.Because("the address is not known to be the bot's, but honest requests with this token come from other addresses too")
	}
	return None, reason.Impostor.Because("the address is not one of the bot's")
}

// lookUp asks DNS, within the client's limit, only after the lists have missed. If nothing proves
// addr, doubt says why it may be the bot's all the same.
func (c *Crawler) lookUp(ctx context.Context, client, addr netip.Addr) (evidence Evidence, doubt string) {
	if c.Ranges != nil && c.Ranges.Contains(addr) {
		return Listed, ""
	}
	for _, list := range c.Lists {
		switch status := current(ctx, list); {
		case status.Usable && status.Value.Contains(addr):
			return Listed, ""
		case !status.Usable || status.Err != nil:
			doubt = "the bot's address list could not be fetched"
		case time.Since(status.Fetched) > maxAgeToAccuse:
			doubt = "the bot's address list is over an hour old, and is being fetched again"
			list.RefreshSoon()
		}
	}
	if len(c.Suffixes) == 0 {
		return None, doubt
	}
	switch c.Resolver.Confirm(ctx, client, addr, c.Suffixes) {
	case address.Yes:
		return Resolved, ""
	case address.Unknown:
		return None, noDNSAnswer
	default:
		return None, doubt
	}
}
