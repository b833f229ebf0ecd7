package traffic

import (
	"cmp"
	"regexp"

	"github.com/caddy-web-bot-auth/webbotauth/internal/accesslog"
	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/useragent"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

// identity is who sent a request, or who it claims to be. It is empty for a person.
type identity struct {
	name, operator, purpose string
	// agent is the URL that a signature names.
	agent string
}

// catalog names the bot in an entry that does not name one itself.
type catalog struct {
	byName, byAgent map[string]*verifier.Bot
	byToken         *useragent.Index[*verifier.Bot]
}

func newCatalog(bots []verifier.Bot) *catalog {
	c := &catalog{byName: map[string]*verifier.Bot{}, byAgent: map[string]*verifier.Bot{}}
	tokens := map[string]*verifier.Bot{}
	for i := range bots {
		bot := &bots[i]
		c.byName[bot.Name] = bot
		if url, err := agents.Parse(bot.URL); err == nil {
			c.byAgent[url.ID] = bot
		}
		for _, token := range bot.UserAgents {
			tokens[token] = bot
		}
	}
	c.byToken = useragent.NewIndex(tokens)
	return c
}

// identify takes the server's word where it has one, and else the request's.
func (c *catalog) identify(e *accesslog.Entry) identity {
	v := &e.Verdict
	if v.Verified {
		return identity{v.Name, v.Operator, v.Purpose, v.Agent}
	}
	who := identity{name: v.Claimed, purpose: v.ClaimedPurpose, agent: v.ClaimedAgent}
	if v.Reason == "" {
		who.agent = agentIn(e.SignatureAgent)
	}
	bot := c.byName[who.name]
	if who.name == "" {
		byToken, _ := c.byToken.Find(e.UserAgent)
		bot = cmp.Or(c.byAgent[who.agent], byToken)
	}
	if bot != nil {
		who.name, who.operator, who.purpose = bot.Name, bot.Operator, cmp.Or(who.purpose, bot.Purpose)
	}
	return who
}

var firstURL = regexp.MustCompile(`(?i:https)://[^"\s]+`)

// agentIn returns the first agent in a Signature-Agent header that no verifier has read, whatever its form.
func agentIn(header string) string {
	if header == "" {
		return ""
	}
	url, err := agents.Parse(firstURL.FindString(header))
	if err != nil {
		return ""
	}
	return url.ID
}
