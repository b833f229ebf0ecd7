package signature

import (
	"regexp"
	"slices"
	"strings"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
)

// coversForwarded wants the field's own bytes covered. With sf or key it is read as a dictionary,
// where an element added in front can vanish.
func coversForwarded(s *httpsig.Signature) bool {
	for i := range s.Components {
		if c := &s.Components[i]; c.Name == "forwarded" && !c.SF && c.Member == "" {
			return true
		}
	}
	return false
}

const maxForwardedPairs = 16

// delegation is what an intermediary says in Forwarded of the party that it acts for.
type delegation struct{ operator, use string }

var contentUses = []string{"immediate", "reference", "full"}

// forwardedPair is one optional pair of RFC 7239, section 4, and the delimiter after it.
var forwardedPair = regexp.MustCompile(`^[ \t]*(?:(` + token + `)=(` + token + `|"(?:[^"\\]|\\.)*"))?[ \t]*([;,]|$)`)

const token = "[-!#$%&'*+.^_`|~0-9A-Za-z]+"

var quotedPair = regexp.MustCompile(`\\(.)`)

// parseForwarded reads the first element. One that is malformed or repeats a parameter says nothing.
func parseForwarded(lines []string) delegation {
	params := map[string]string{}
	rest := strings.Join(lines, ",")
	for range maxForwardedPairs {
		match := forwardedPair.FindStringSubmatch(rest)
		if match == nil {
			return delegation{}
		}
		if name, value := strings.ToLower(match[1]), match[2]; name != "" {
			if _, repeated := params[name]; repeated {
				return delegation{}
			}
			if value[0] == '"' {
				value = quotedPair.ReplaceAllString(value[1:len(value)-1], "$1")
			}
			params[name] = value
		}
		if match[3] != ";" {
			return delegation{operator: params["for"], use: spelledAs(contentUses, params["use"])}
		}
		rest = rest[len(match[0]):]
	}
	return delegation{}
}

// operatorAmong returns the operator as allowed spells it, or "" if allowed lacks it.
func (d delegation) operatorAmong(allowed []string) string { return spelledAs(allowed, d.operator) }

// spelledAs returns our own string, never the sender's.
func spelledAs(known []string, text string) string {
	if i := slices.IndexFunc(known, func(k string) bool { return strings.EqualFold(k, text) }); i >= 0 {
		return known[i]
	}
	return ""
}
