package verifier

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/caddy-web-bot-auth/webbotauth/internal/address"
	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/useragent"
)

// entry is a bot as one element of Config.Bots describes it.
type entry struct {
	Bot
	index int
}

// fault gives err the entry's place. The field is empty for the entry as a whole.
func (e *entry) fault(field, value string, err error) error {
	err = fmt.Errorf("%s: %w", strings.TrimSpace(e.Name+" "+field), err)
	return &ConfigError{Option: "bots", Index: e.index, Field: field, Value: value, Err: err}
}

// check looks at each field by itself.
func (e *entry) check() error {
	if err := checkLabel("name", e.Name); err != nil {
		return &ConfigError{Option: "bots", Index: e.index, Err: err}
	}
	label := func(kind string) func(string) error {
		return func(value string) error { return checkLabel(kind, value) }
	}
	for _, field := range []struct {
		name   string
		values []string
		check  func(string) error
	}{
		{"", ifSet(e.URL), checkURL},
		{"keys_url", ifSet(e.KeysURL), checkURL},
		{"operator", ifSet(e.Operator), label("operator")},
		{"purpose", ifSet(e.Purpose), label("purpose")},
		{"intermediary", e.Intermediary, label("operator")},
		{"user_agent", slices.Concat(e.UserAgents, e.RobotsTokens), checkToken},
		{"addresses", e.Addresses, checkAddresses},
		{"reverse_dns", e.ReverseDNS, checkSuffix},
	} {
		for _, value := range field.values {
			if err := field.check(value); err != nil {
				return e.fault(field.name, value, err)
			}
		}
	}
	if err := checkLifetime(e.MaxLifetime); err != nil {
		return e.fault("max_lifetime", "", err)
	}
	if err := checkNonceMode(e.Nonce); err != nil {
		return e.fault("nonce", "", err)
	}
	for _, cert := range e.ClientCerts {
		if cert.CAFile == "" || len(cert.SANs) == 0 {
			return e.fault("", "", errors.New("both ca_file and san are required"))
		}
		if slices.Contains(cert.SANs, "") {
			return e.fault("", "", errors.New("a san is empty"))
		}
	}
	return nil
}

func ifSet(value string) []string {
	if value == "" {
		return nil
	}
	return []string{value}
}

// A label is safe in a placeholder, a header, a metric label and a terminal.
var label = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

func checkLabel(kind, value string) error {
	if !label.MatchString(value) {
		return fmt.Errorf(`%s %q must be 1 to 64 letters, digits, ".", "_" or "-", starting with a letter or digit`, kind, value)
	}
	return nil
}

func checkURL(text string) error {
	_, err := agents.Parse(text)
	return err
}

func checkToken(token string) error {
	if useragent.IsBrowserToken(useragent.Bare(token)) {
		return fmt.Errorf("browsers send %q too, so people would be taken for this bot", token)
	}
	return useragent.CheckToken(token)
}

func checkSuffix(text string) error {
	_, err := address.NormalSuffix(text)
	return err
}

func checkAddresses(text string) error {
	switch {
	case agents.IsURL(text):
		return checkURL(text)
	case isRange(text):
		_, err := address.ParsePrefix(text)
		return err
	}
	return nil
}

// rangeLike matches what is meant as an address or a range, even if it is mistyped, and no usual file name.
var rangeLike = regexp.MustCompile(`^(\d+\.[\d.*x-]*|[[:xdigit:]]*:[[:xdigit:]:.]*:[^/\\]*)(/\w*)?$`)

func isRange(text string) bool { return rangeLike.MatchString(text) }
