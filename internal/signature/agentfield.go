package signature

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dunglas/httpsfv"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/memo"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// agentField is a parsed Signature-Agent.
type agentField struct {
	members []agentMember
	// ignored has the keys of the members with a parameter that we do not know, which may change
	// what their URL means.
	ignored []string
	failure reason.Failure
	// small is set for a field of the size that real signers send, which is cheap to keep.
	small bool
}

type agentMember struct {
	key     string // empty for the forms that are not a dictionary
	url     agents.URL
	failure reason.Failure // why the value is not an agent's URL; a pinned key does not mind
}

var needsQuotes = reason.Malformed.Because(`field Signature-Agent: the member needs quotes, as in sig1="https://bot.example"`)

// A bot sends the same value with every request.
var agentFields = memo.New[string, *agentField](16384)

func agentFieldOf(text string) *agentField {
	if field := agentFields.Get(text); field != nil {
		return field
	}
	return parseAgentField(text)
}

func parseAgentField(text string) *agentField {
	field := &agentField{}
	switch err := field.parse(text); {
	case err != nil && strings.Contains(text, "=https://"):
		field.failure = needsQuotes
	case err != nil:
		field.failure = reason.Malformed.Because("field Signature-Agent is not a dictionary or a string: " + err.Error())
	}
	if field.small = len(text) <= 256 && len(field.members)+len(field.ignored) <= MaxChecked; field.small {
		agentFields.Put(text, field)
	}
	return field
}

// parse takes the draft's dictionary, and the quoted and the unquoted URL that real signers send.
func (f *agentField) parse(text string) error {
	if strings.HasPrefix(text, `"`) {
		item, err := httpsfv.UnmarshalItem([]string{text})
		if err != nil {
			return err
		}
		f.add("", item)
		return nil
	}
	if scheme, _, _ := strings.Cut(text, "://"); strings.EqualFold(scheme, "https") && scheme != text {
		f.add("", httpsfv.NewItem(text))
		return nil
	}
	dictionary, err := httpsig.ParseDictionary([]string{text})
	if err != nil {
		return err
	}
	for _, key := range dictionary.Names() {
		member, _ := dictionary.Get(key)
		if item, ok := member.(httpsfv.Item); ok {
			f.add(key, item)
		}
	}
	return nil
}

func (f *agentField) add(key string, item httpsfv.Item) {
	for _, name := range item.Params.Names() {
		value, _ := item.Params.Get(name)
		if kind := fmt.Sprint(value); name != "type" || (kind != "directory" && kind != "jwks_uri") {
			f.ignored = append(f.ignored, key)
			return
		}
	}
	if _, unquoted := item.Value.(httpsfv.Token); unquoted {
		f.members = append(f.members, agentMember{key: key, failure: needsQuotes})
		return
	}
	text, _ := item.Value.(string)
	url, err := agents.Parse(text)
	member := agentMember{key: key, url: url}
	if err != nil {
		member.failure = reason.Malformed.Because("field Signature-Agent: " + err.Error())
	}
	f.members = append(f.members, member)
}

func coversMember(s *httpsig.Signature, key string) bool {
	return s.Covers(&httpsig.Component{Name: "signature-agent", Member: key})
}

// memberOf returns the member of the signature's label if that is covered, else the only covered
// member, else nil. An uncovered member says nothing: anyone on the path could have written it.
func (f *agentField) memberOf(s *httpsig.Signature) *agentMember {
	var only *agentMember
	covered := 0
	for i := range f.members {
		member := &f.members[i]
		if !coversMember(s, member.key) {
			continue
		}
		if member.key == s.Label {
			return member
		}
		only = member
		covered++
	}
	if covered != 1 {
		return nil
	}
	return only
}

// whyNoMember says why memberOf found none.
func (f *agentField) whyNoMember(s *httpsig.Signature) reason.Failure {
	switch {
	case slices.ContainsFunc(f.members, func(m agentMember) bool { return coversMember(s, m.key) }):
		return reason.MissingComponent.Because("the signature covers several members of Signature-Agent, and none has its label")
	case slices.ContainsFunc(f.ignored, func(key string) bool { return coversMember(s, key) }):
		return reason.Unsupported.Because("the covered member of Signature-Agent has an unknown parameter or type")
	}
	return reason.MissingComponent.Because("Signature-Agent is not covered")
}
