package access

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/caddy-web-bot-auth/webbotauth/internal/useragent"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

// The options that select bots.
const (
	requireOption = "require"
	blockOption   = "block"
	exemptOption  = "exempt"
	limitOption   = "limit"
)

// roster is the bots that one handler knows.
type roster struct {
	all         []verifier.Bot
	byName      map[string]*verifier.Bot
	nameOfAgent map[string]string
	// provable has every label of the bots, and says whether a bot with it can be verified.
	provable             map[label]bool
	registries, discover bool
}

// label is a name, a purpose or an operator.
type label struct {
	kind  kind
	value string
}

func newRoster(c *Config) *roster {
	r := &roster{
		all: c.Bots, byName: make(map[string]*verifier.Bot, len(c.Bots)), nameOfAgent: map[string]string{},
		provable: make(map[label]bool, 2*len(c.Bots)), registries: c.Registries, discover: c.Discover,
	}
	for i := range c.Bots {
		bot := &c.Bots[i]
		if bot.URL != "" {
			r.nameOfAgent[bot.URL] = bot.Name
		}
		r.byName[bot.Name] = bot
		for _, l := range [...]label{{byName, bot.Name}, {byPurpose, bot.Purpose}, {byOperator, bot.Operator}} {
			r.provable[l] = r.provable[l] || hasProof(bot)
		}
	}
	return r
}

// read adds the entries of an option's line to s, and refuses any that can select nothing.
func (r *roster) read(s *Selector, option string, line int, entries []string) *ConfigError {
	for _, text := range entries {
		e, err := r.entry(option, text)
		if err != nil {
			return &ConfigError{Option: option, Entry: text, Err: err}
		}
		e.rule, e.line = option+" "+text, line
		s.add(e)
	}
	return nil
}

func (r *roster) entry(option, text string) (entry, error) {
	if text == impostorValue && (option != requireOption || r.byName[text] == nil) {
		return entry{kind: impostors, value: impostorValue}, r.checkImpostors(option)
	}
	e, err := parseEntry(text)
	switch {
	case err != nil:
		return entry{}, err
	case e.kind == anyBot:
		return e, nil
	case e.kind != byURL:
		return e, r.checkLabel(option, text, &e)
	}
	name, listed := r.nameOfAgent[e.value]
	switch {
	case listed && option != requireOption:
		// The bot must not escape the rule by using another of its proofs, or none.
		return entry{kind: byName, value: name}, nil
	case listed:
	case option == requireOption && !r.discover && !r.registries:
		return entry{}, fmt.Errorf("this handler cannot verify %s; add an agent line for it", e.value)
	case e.hasQuery && r.discover && (option == requireOption || option == exemptOption):
		return entry{}, fmt.Errorf("with discover, %s would be admitted with any other query too; add an agent line for it", text)
	}
	return e, nil
}

func (r *roster) checkImpostors(option string) error {
	if option != blockOption && option != limitOption {
		return errors.New("only block and limit take impostors")
	}
	for i := range r.all {
		if bot := &r.all[i]; bot.ProvableByAddress() && !bot.OtherSenders {
			return nil
		}
	}
	return errors.New("this handler cannot tell impostors; add crawlers, or an agent with user_agent and addresses or reverse_dns")
}

// checkLabel checks that a name, purpose or operator belongs to a bot that the option can apply to.
func (r *roster) checkLabel(option, text string, e *entry) error {
	switch provable, known := r.provable[label{e.kind, e.value}]; {
	case provable, known && option != requireOption:
		return nil
	case known:
		return fmt.Errorf("no request can be verified as %s, which has no key, certificate or addresses", text)
	case e.kind == byPurpose:
		return r.unknownLabel("purpose", e.value, func(b *verifier.Bot) string { return b.Purpose })
	case e.kind == byOperator:
		return r.unknownLabel("operator", e.value, func(b *verifier.Bot) string { return b.Operator })
	}
	return fmt.Errorf("this handler has no agent, key or client_cert named %q; %s", text, r.hintForName(text))
}

func hasProof(b *verifier.Bot) bool {
	return b.URL != "" || len(b.KeyFiles) > 0 || len(b.ClientCerts) > 0 || b.ProvableByAddress()
}

func (r *roster) unknownLabel(noun, value string, of func(*verifier.Bot) string) error {
	var values []string
	for i := range r.all {
		if v := of(&r.all[i]); v != "" {
			values = append(values, v)
		}
	}
	hint := "for the built-in bots, add crawlers"
	if len(values) > 0 {
		slices.Sort(values)
		hint = "its bots have " + strings.Join(slices.Compact(values), ", ") + " (crawlers adds all the built-in bots)"
	}
	return fmt.Errorf("this handler has no bot with the %s %q; %s", noun, value, hint)
}

func (r *roster) hintForName(text string) string {
	isText := func(word string) bool { return useragent.Key(word) == strings.ToLower(text) }
	var hint string
	for i := range r.all {
		switch bot := &r.all[i]; {
		case isText(bot.Name) || slices.ContainsFunc(bot.UserAgents, isText):
			return "did you mean " + bot.Name + "?"
		case isText(bot.Purpose):
			hint = "did you mean purpose=" + bot.Purpose + "?"
		case isText(bot.Operator):
			hint = "did you mean operator=" + bot.Operator + "?"
		}
	}
	return cmp.Or(hint, "for a built-in agent, add catalog or crawlers")
}
