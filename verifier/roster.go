package verifier

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/useragent"
)

// roster is everyone whom a config trusts or denies, with one Bot for each name.
type roster struct {
	bots []Bot
	// denied holds names, agent IDs and thumbprints.
	denied map[string]bool

	// These say whose each name, agent ID and token is.
	indexOf              map[string]int
	urlOwner, tokenOwner map[string]string
}

// roster joins the config's entries by name, and adds what they leave of the catalog.
func (c *Config) roster() (*roster, error) {
	r := &roster{denied: map[string]bool{}, indexOf: map[string]int{}, urlOwner: map[string]string{}, tokenOwner: map[string]string{}}
	for i, bot := range c.Bots {
		if err := r.add(&entry{bot, i}); err != nil {
			return nil, err
		}
	}
	for i := range r.bots {
		r.bots[i].normaliseURL()
	}
	listsNothing := len(c.Bots) == 0 && len(c.Registries) == 0
	for _, bot := range builtIns() {
		r.addBuiltIn(bot, c.Catalog || listsNothing, c.Crawlers)
	}
	for i, bot := range c.Bots {
		if err := r.checkComplete(&entry{bot, i}); err != nil {
			return nil, err
		}
	}
	for i, source := range c.Registries {
		if !agents.IsURL(source) {
			continue
		}
		if err := checkURL(source); err != nil {
			return nil, &ConfigError{Option: "registry", Index: i, Err: err}
		}
	}
	for _, text := range c.Deny {
		if err := r.deny(text); err != nil {
			return nil, &ConfigError{Option: "deny", Value: text, Err: err}
		}
	}
	return r, nil
}

func (r *roster) named(name string) *Bot {
	if i, ok := r.indexOf[name]; ok {
		return &r.bots[i]
	}
	return nil
}

func (r *roster) append(bot Bot) {
	r.indexOf[bot.Name] = len(r.bots)
	r.bots = append(r.bots, bot)
}

// add takes one of the config's entries.
func (r *roster) add(e *entry) error {
	if err := e.check(); err != nil {
		return err
	}
	if r.named(e.Name) == nil {
		r.append(Bot{Name: e.Name})
	}
	bot := r.named(e.Name)
	if e.URL != "" {
		if bot.URL != "" {
			return e.fault("", "", fmt.Errorf("the name %q is used twice with a URL, and a bot has only one", e.Name))
		}
		id := agentID(e.URL)
		if other := r.urlOwner[id]; other != "" {
			return e.fault("", "", fmt.Errorf("agent %s has the same URL, %s", other, id))
		}
		r.urlOwner[id] = e.Name
	}
	for _, token := range e.UserAgents {
		if other := r.tokenOwner[useragent.Key(token)]; other != "" && other != e.Name {
			return e.fault("user_agent", token, fmt.Errorf("agent %s has the token %q too", other, token))
		}
		r.tokenOwner[useragent.Key(token)] = e.Name
	}
	return merge(bot, e)
}

// normaliseURL leaves the URL as its ID, and any query in KeysURL.
func (b *Bot) normaliseURL() {
	if b.URL != "" {
		b.URL, b.KeysURL = agentID(b.URL), cmp.Or(b.KeysURL, b.URL)
	}
}

// agentID normalises a URL that has been checked.
func agentID(text string) string {
	url, _ := agents.Parse(text)
	return url.ID
}

// merge adds an entry to what earlier entries have said of the same bot.
func merge(bot *Bot, e *entry) error {
	for _, field := range []struct {
		name   string
		agrees bool
	}{
		{"keys_url", settle(&bot.KeysURL, e.KeysURL)},
		{"keys", settle(&bot.Keys, e.Keys)},
		{"operator", settle(&bot.Operator, e.Operator)},
		{"purpose", settle(&bot.Purpose, e.Purpose)},
		{"max_lifetime", settle(&bot.MaxLifetime, e.MaxLifetime)},
		{"nonce", settle(&bot.Nonce, e.Nonce)},
	} {
		if !field.agrees {
			return e.fault(field.name, "", errors.New("an earlier line with this name gives another value"))
		}
	}
	bot.URL = cmp.Or(bot.URL, e.URL)
	bot.KeyFiles = append(bot.KeyFiles, e.KeyFiles...)
	bot.Intermediary = append(bot.Intermediary, e.Intermediary...)
	bot.ClientCerts = append(bot.ClientCerts, e.ClientCerts...)
	bot.UserAgents = append(bot.UserAgents, e.UserAgents...)
	bot.RobotsTokens = append(bot.RobotsTokens, e.RobotsTokens...)
	bot.Addresses = append(bot.Addresses, e.Addresses...)
	bot.ReverseDNS = append(bot.ReverseDNS, e.ReverseDNS...)
	bot.OtherSenders = bot.OtherSenders || e.OtherSenders
	return nil
}

// settle fills in a field that is not set yet, and reports whether the two values agree.
func settle[T comparable](field *T, value T) bool {
	var unset T
	*field = cmp.Or(*field, value)
	return value == unset || value == *field
}

// addBuiltIn adds a bot of the catalog. Whatever the config claims for itself (a name, a URL or a
// token) hides the catalog's, so that a growing catalog breaks no config.
func (r *roster) addBuiltIn(bot Bot, signers, crawlers bool) {
	own := r.named(bot.Name)
	if (own != nil && own.hasOwnProof()) || (own == nil && !signers && !crawlers) {
		return
	}
	bot.normaliseURL()
	if r.urlOwner[bot.URL] != "" {
		bot.URL, bot.KeysURL = "", ""
	}
	if crawlers {
		taken := func(token string) bool { return r.tokenOwner[useragent.Key(token)] != "" }
		bot.UserAgents = slices.DeleteFunc(slices.Clone(bot.UserAgents), taken)
	} else {
		bot.UserAgents, bot.Addresses, bot.ReverseDNS = nil, nil, nil
	}
	switch {
	case own != nil:
		amend(own, &bot)
	case bot.URL != "" || len(bot.UserAgents) > 0:
		bot.builtIn = true
		r.append(bot)
	}
}

// amend fills in from the catalog each option that the config has not given.
func amend(own, builtIn *Bot) {
	own.URL, own.KeysURL = builtIn.URL, cmp.Or(own.KeysURL, builtIn.KeysURL)
	own.Operator, own.Purpose = cmp.Or(own.Operator, builtIn.Operator), cmp.Or(own.Purpose, builtIn.Purpose)
	own.OtherSenders = own.OtherSenders || builtIn.OtherSenders
	inherit := func(list *[]string, from []string) {
		if len(*list) == 0 {
			*list = from
		}
	}
	inherit(&own.UserAgents, builtIn.UserAgents)
	inherit(&own.RobotsTokens, builtIn.RobotsTokens)
	inherit(&own.Addresses, builtIn.Addresses)
	inherit(&own.ReverseDNS, builtIn.ReverseDNS)
}

// checkComplete refuses an entry that can have no effect, given all that is known of its bot.
func (r *roster) checkComplete(e *entry) error {
	bot := r.named(e.Name)
	hint := ""
	if builtIn(e.Name) != nil && !bot.hasOwnProof() {
		hint = ", or add crawlers to amend the catalog's bot"
	}
	noToken := fmt.Errorf("an address proves only a bot that a request claims; add user_agent%s", hint)
	switch {
	case len(e.Addresses) > 0 && len(bot.UserAgents) == 0:
		return e.fault("addresses", "", noToken)
	case len(e.ReverseDNS) > 0 && len(bot.UserAgents) == 0:
		return e.fault("reverse_dns", "", noToken)
	case e.KeysURL != "" && bot.URL == "":
		return e.fault("keys_url", "", errors.New("the agent needs the URL that it sends as Signature-Agent too"))
	case !bot.hasOwnProof() && len(bot.UserAgents) == 0:
		return e.fault("", "", fmt.Errorf("no request can be this bot; give it a URL, a user_agent, a key or a client_cert%s", hint))
	}
	return nil
}

func builtIn(name string) *Bot {
	catalog := builtIns()
	if i := slices.IndexFunc(catalog, func(b Bot) bool { return b.Name == name }); i >= 0 {
		return &catalog[i]
	}
	return nil
}

// deny also denies the URLs that a name stands for, so that the bot cannot come back without its
// name through a registry or discovery.
func (r *roster) deny(text string) error {
	bot := cmp.Or(r.named(text), builtIn(text))
	if bot == nil {
		id, err := parseDenied(text)
		if err != nil {
			return fmt.Errorf("%w, nor a name in this handler or the catalog", err)
		}
		r.denied[id] = true
		return nil
	}
	r.denied[bot.Name] = true
	if bot.URL != "" {
		r.denied[agentID(bot.URL)] = true
	}
	if id := agentID(bot.KeysURL); id != "" && r.urlOwner[id] == "" {
		r.denied[id] = true
	}
	return nil
}

// parseDenied reads a URL or a thumbprint.
func parseDenied(text string) (string, error) {
	if keys.IsThumbprint(text) {
		return text, nil
	}
	url, err := agents.Parse(text)
	if err != nil {
		return "", fmt.Errorf("%q is not an https URL or a key thumbprint", text)
	}
	return url.ID, nil
}
