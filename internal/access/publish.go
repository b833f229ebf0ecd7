package access

import (
	"slices"
	"strings"
	"sync"

	"github.com/caddy-web-bot-auth/webbotauth/internal/robots"
	"github.com/caddy-web-bot-auth/webbotauth/internal/useragent"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

const training = "training"

// trainingControls are the tokens that forbid training on what other bots fetch. No bot sends them.
var trainingControls = []identity{
	{token: "Google-Extended", operator: "google", purpose: training},
	{token: "Applebot-Extended", operator: "apple", purpose: training},
	{token: "__usage_ai-training", purpose: training},
}

// published is the copy to serve for one version of the file.
type published struct {
	file *robots.File
	text func() []byte
}

// RobotsTxt returns the robots.txt to serve, which the caller must not change. Unless the rules only
// observe, it also disallows the blocked bots. It reports false if no copy has loaded.
func (r *Rules) RobotsTxt() ([]byte, bool) {
	if r.robots == nil {
		return nil, false
	}
	file := r.robots()
	if file == nil {
		return nil, false
	}
	p := r.published.Load()
	if p == nil || p.file != file {
		p = &published{file, sync.OnceValue(func() []byte { return r.publish(file) })}
		r.published.Store(p)
	}
	return p.text(), true
}

func (r *Rules) publish(file *robots.File) []byte {
	if r.observe {
		return file.Publish(nil, nil)
	}
	blocked := r.blockedTokens()
	return file.Publish(blocked, r.bystanders(file, blocked))
}

// blockedTokens returns the names in robots.txt of the blocked bots. It never has "*", which would
// also shut out the bots that this handler does not know, and so does not block.
func (r *Rules) blockedTokens() []string {
	var tokens []string
	admitted := map[string]bool{}
	for i := range r.bots.all {
		bot := &r.bots.all[i]
		if id := r.bots.claimed(bot.Name, bot.URL); r.blockRule(&id) != "" {
			tokens = append(tokens, ownTokens(bot)...)
			continue
		}
		for _, token := range ownTokens(bot) {
			admitted[robots.Key(token)] = true
		}
	}
	if _, blocked := r.block.first[byPurpose][training]; blocked {
		for _, control := range trainingControls {
			if !r.exempts(&control) {
				tokens = append(tokens, control.token)
			}
		}
	}
	return slices.DeleteFunc(tokens, func(token string) bool { return admitted[robots.Key(token)] })
}

// ownTokens returns the names in robots.txt that mean this bot alone. Of its further tokens, that is
// one such as Slurp for "Yahoo! Slurp", but not Googlebot for Applebot.
func ownTokens(bot *verifier.Bot) []string {
	var tokens []string
	for _, token := range bot.UserAgents {
		tokens = append(tokens, useragent.Bare(token))
		for word := range strings.FieldsSeq(token) {
			if word != token && slices.Contains(bot.RobotsTokens, word) {
				tokens = append(tokens, word)
			}
		}
	}
	return tokens
}

// bystanders returns the tokens that are not blocked and have no group, but fall back on a token that
// is blocked. The whole catalog counts, as its bots read robots.txt whether or not the site knows them.
func (r *Rules) bystanders(file *robots.File, blocked []string) []robots.Bystander {
	isBlocked := map[string]bool{}
	for _, token := range blocked {
		isBlocked[robots.Key(token)] = true
	}
	var found []robots.Bystander
	seen := map[string]bool{}
	for _, bot := range slices.Concat(r.bots.all, verifier.Catalog()) {
		if !slices.ContainsFunc(bot.RobotsTokens, func(token string) bool { return isBlocked[robots.Key(token)] }) {
			continue
		}
		for _, token := range bot.UserAgents {
			if key := robots.Key(token); !isBlocked[key] && !seen[key] && file.Policy(token) == nil {
				seen[key] = true
				found = append(found, robots.Bystander{Token: useragent.Bare(token), Policy: policyOf(file, &bot, token, bot.Purpose)})
			}
		}
	}
	return found
}
