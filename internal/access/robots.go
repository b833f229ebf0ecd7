package access

import (
	"strings"

	"github.com/caddy-web-bot-auth/webbotauth/internal/robots"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

// iMessage ends the User-Agent with which people's own devices fetch link previews. It borrows the
// tokens of other companies' bots, and the groups for those are not meant for it.
const iMessage = "facebookexternalhit/1.1 Facebot Twitterbot/1.0"

// robotsRule returns the line of robots.txt that disallows a request, or "".
func (r *Rules) robotsRule(req *Request, ids []identity) string {
	if r.robots == nil {
		return ""
	}
	file := r.robots()
	if file == nil {
		return ""
	}
	for i := range ids {
		if id := &ids[i]; (id.verified || id.name != "") && !r.exempts(id) {
			if rule := r.botRule(file, req, id); rule != "" {
				return rule
			}
		}
	}
	if v := req.Verdict; v.Verified() || v.Claim.Crawler != "" {
		return ""
	}
	// Any other client follows only a group that names it. A failed signature earns it no exemption.
	policy := file.PolicyOfSender(req.UserAgent)
	if policy == nil || r.exempts(&identity{}) || strings.HasSuffix(req.UserAgent, iMessage) {
		return ""
	}
	return policy.Forbids(req.Target, robots.SameURL)
}

// botRule returns the line that disallows a request to a bot that is known or verified, or "".
func (r *Rules) botRule(file *robots.File, req *Request, id *identity) string {
	if id.token != "" && !id.verified && strings.HasSuffix(req.UserAgent, iMessage) {
		return ""
	}
	scope := robots.SameFile
	if id.purpose == "search" {
		scope = robots.SameURL
	}
	bot, token := r.bots.byName[id.name], id.token
	if token == "" && bot != nil && len(bot.UserAgents) > 0 {
		token = bot.UserAgents[0]
	}
	// If the bot has no token, or only a prefix of one, the header shows what it calls itself.
	if token == "" || strings.HasSuffix(id.token, "*") {
		if policy := file.PolicyOfSender(req.UserAgent); policy != nil {
			// A token that belongs to another bot may refuse the request, but not admit it.
			borrowed := token == "" && req.Verdict.Claim.Crawler != ""
			if rule := policy.Forbids(req.Target, scope); rule != "" || !borrowed {
				return rule
			}
		}
	}
	return policyOf(file, bot, token, id.purpose).Forbids(req.Target, scope)
}

// policyOf returns what a bot follows when it sends token. The bot is nil if it is not listed.
func policyOf(file *robots.File, bot *verifier.Bot, token, purpose string) *robots.Policy {
	if policy := file.Policy(token); policy != nil {
		return policy
	}
	if bot != nil {
		for _, other := range bot.RobotsTokens {
			if policy := file.Policy(other); policy != nil {
				return policy
			}
		}
	}
	switch purpose {
	case "assistant", "preview", "monitor", "ads":
		return nil // These act for a person or an advertiser, and follow only groups that name them.
	}
	return file.Policy(robots.Anyone)
}
