package verifier

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/dunglas/httpsfv"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/memo"
)

// agentField is a parsed Signature-Agent, without the members that are to be ignored.
type agentField struct {
	members []agentMember
	err     error
}

type agentMember struct {
	key string // empty for the forms that are not a dictionary
	url agents.URL
	err error // why the value is not an agent's URL; a pinned key does not mind
}

// A bot sends the same value with every request.
var agentFields = memo.New[string, agentField](16384)

// parseAgentField returns nil if the header has no Signature-Agent.
func parseAgentField(header http.Header) *agentField {
	lines := header["Signature-Agent"]
	if len(lines) == 0 {
		return nil
	}
	text := strings.Join(lines, ", ")
	field := agentFields.Get(text)
	if field == nil {
		field = &agentField{}
		if err := field.parse(text); err != nil {
			field.err = fmt.Errorf("field Signature-Agent is not a dictionary or a string: %w", err)
		}
		if len(text) <= 256 && len(field.members) <= maxSignatures {
			agentFields.Put(text, field)
		}
	}
	return field
}

// parse takes the draft's dictionary, and the quoted and the unquoted URL that real signers send.
func (f *agentField) parse(text string) error {
	if strings.HasPrefix(text, `"`) {
		item, err := httpsfv.UnmarshalItem([]string{text})
		if err == nil {
			f.add("", item)
		}
		return err
	}
	if scheme, _, _ := strings.Cut(text, "://"); strings.EqualFold(scheme, "https") && scheme != text {
		f.add("", httpsfv.NewItem(text))
		return nil
	}
	dictionary, err := httpsfv.UnmarshalDictionary([]string{text})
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
			return
		}
	}
	member := agentMember{key: key}
	text, _ := item.Value.(string)
	if member.url, member.err = agents.Parse(text); member.err != nil {
		member.err = fmt.Errorf("field Signature-Agent: %w", member.err)
	}
	f.members = append(f.members, member)
}

// memberOf returns the member of the signature's label if that is covered, else the only covered
// member, else nil. An uncovered member says nothing: anyone on the path could have written it.
func (f *agentField) memberOf(s *httpsig.Signature) *agentMember {
	var only *agentMember
	covered := 0
	for i := range f.members {
		member := &f.members[i]
		if !s.Covers(httpsig.Component{Name: "signature-agent", Member: member.key}) {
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
