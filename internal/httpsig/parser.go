package httpsig

import (
	"slices"
	"strings"

	"github.com/dunglas/httpsfv"

	"github.com/caddy-web-bot-auth/webbotauth/internal/memo"
)

// Parser gives what [Parse] gives, without allocating for a list of components that it has seen before.
//
// Most signers cover the same few lists, so the parser has httpsfv read each list once and remembers
// the result. A scanner reads the rest. Anything unusual goes to [Parse] whole. A Parser is safe for
// concurrent use.
type Parser struct {
	tag   string
	limit int

	// Few large lists are remembered, which bounds the memory.
	small, large *memo.Memo[string, *componentList]
}

// componentList is the outcome of [readComponents].
type componentList struct {
	components []Component
	err        error
}

// NewParser takes the last two arguments of [Parse].
func NewParser(tag string, limit int) *Parser {
	return &Parser{tag, limit, memo.New[string, *componentList](1024), memo.New[string, *componentList](64)}
}

// Parse takes each field as one line. The result may overwrite buffer, and use its memory.
func (p *Parser) Parse(buffer []Signature, input, signature string) ([]Signature, error) {
	signatures, ok := p.scanInput(buffer[:0], input)
	if !ok {
		return Parse([]string{input}, []string{signature}, p.tag, p.limit)
	}
	if len(signatures) > 0 && !scanValues(signatures, signature) {
		readValues(signatures, []string{signature})
	}
	return signatures, nil
}

// scanInput appends the signatures that carry the tag, without their values. It reports false for a
// field that the scanner cannot read, and for one with too many members or a repeated label.
func (p *Parser) scanInput(signatures []Signature, input string) (_ []Signature, ok bool) {
	labels := make([]string, 0, 8)
	for field := (scanner{text: input}); !field.done(); {
		signatures = append(signatures, Signature{})
		s := &signatures[len(signatures)-1]
		if s.Label, ok = field.memberKey(); !ok || len(labels) == p.limit || slices.Contains(labels, s.Label) {
			return nil, false
		}
		labels = append(labels, s.Label)

		start := field.pos
		listText, ok := field.through(')')
		if !ok || !field.params(&s.Params) {
			return nil, false
		}
		list := p.componentsOf(listText)
		if list == nil {
			return nil, false
		}
		s.Components, s.Err, s.serialised = list.components, list.err, input[start:field.pos]
		if s.Tag != p.tag {
			signatures = signatures[:len(signatures)-1]
		}
	}
	return signatures, true
}

// componentsOf returns nil unless text is one inner list, spelled as it would be serialised.
func (p *Parser) componentsOf(text string) *componentList {
	if list := p.small.Get(text); list != nil {
		return list
	}
	return p.unusualComponents(text)
}

func (p *Parser) unusualComponents(text string) *componentList {
	if list := p.large.Get(text); list != nil {
		return list
	}
	if parts(text) > 2*MaxComponents {
		return nil
	}
	text = strings.Clone(text) // The memo must not keep the rest of the field alive.
	members, err := httpsfv.UnmarshalList([]string{text})
	if err != nil || len(members) != 1 {
		return nil
	}
	inner, ok := members[0].(httpsfv.InnerList)
	if !ok {
		return nil
	}
	if serialised, err := httpsfv.Marshal(inner); err != nil || serialised != text {
		return nil
	}
	list := new(componentList)
	list.components, list.err = readComponents(inner.Items)
	if Small(text) {
		p.small.Put(text, list)
	} else {
		p.large.Put(text, list)
	}
	return list
}

// scanValues does what [readValues] does, but for the decoding, which most failures never need. It
// reports false if the scanner cannot read the Signature field, or if that lacks one of the signatures.
func scanValues(signatures []Signature, signature string) bool {
	for field := (scanner{text: signature}); !field.done(); {
		label, ok := field.memberKey()
		if !ok {
			return false
		}
		encoded, ok := field.byteSequence()
		if !ok {
			return false
		}
		for i := range signatures {
			if s := &signatures[i]; s.Label == label && s.Err == nil {
				s.encoded = encoded
			}
		}
	}
	for i := range signatures {
		if s := &signatures[i]; s.Err == nil && s.encoded == "" {
			return false
		}
	}
	return true
}

// Small reports whether a Signature-Input is of the size that real signers send, and so is cheap to keep.
func Small(input string) bool { return len(input) <= 512 && parts(input) <= 24 }

// parts bounds the components and parameters, each of which costs far more memory than its text.
func parts(input string) int { return strings.Count(input, ";") + strings.Count(input, " ") }
