package access

import (
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// identity is one bot that a request is, or claims to be.
type identity struct {
	name, operator, purpose string
	agent                   string // the URL of its key set, if the request names one
	token                   string // the token of this bot that the User-Agent holds
	verified, impostor      bool
}

func claimsBot(v *verifier.Verdict) bool {
	return v.Verified() || v.Claim.Name != "" || v.Claim.Agent != "" || v.Claim.Crawler != ""
}

func verifiedIdentity(v *verifier.Verdict) identity {
	return identity{name: v.Name, operator: v.Operator, purpose: v.Purpose, agent: v.Agent, verified: true}
}

// claimed returns the identity of a request that claims a name, which may be empty.
func (r *roster) claimed(name, agent string) identity {
	id := identity{name: name, agent: agent}
	if bot := r.byName[name]; bot != nil {
		id.operator, id.purpose = bot.Operator, bot.Purpose
	}
	return id
}

// appendIdentities adds the bots that a request is or claims to be: none for a person, and two if
// its signature and its User-Agent differ. A verified name replaces every claim. An agent that is
// verified without a name does not, since anyone can publish a key set.
func (r *roster) appendIdentities(ids []identity, v *verifier.Verdict) []identity {
	if !claimsBot(v) {
		return ids
	}
	claim := &v.Claim
	switch {
	case v.Verified():
		ids = append(ids, verifiedIdentity(v))
	case claim.Name != claim.Crawler:
		ids = append(ids, r.claimed(claim.Name, claim.Agent))
	case claim.Agent != "":
		ids = append(ids, r.claimed(r.nameOfAgent[claim.Agent], claim.Agent))
	}
	switch {
	case claim.Crawler == "":
	case len(ids) > 0 && ids[0].name == claim.Crawler:
		ids[0].token = claim.Token
	case v.Name == "":
		ids = append(ids, r.claimed(claim.Crawler, ""))
		ids[len(ids)-1].token = claim.Token
	}
	for i := range ids {
		ids[i].impostor = v.Reason == reason.Impostor
	}
	return ids
}
