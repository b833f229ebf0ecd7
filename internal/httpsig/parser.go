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

// Buffer holds the result of [Parser.Parse]. Its zero value is ready to use, and it is meant to be pooled.
type Buffer struct {
	signatures []Signature
	values     []byte
}

// NewParser takes the last two arguments of [Parse].
func NewParser(tag string, limit int) *Parser {
	return &Parser{tag, limit, memo.New[string, *componentList](1024), memo.New[string, *componentList](64)}
}

// Parse takes each field as one line. The result is valid until buffer is used again; to keep a
// signature for longer, call [Signature.Clone].
func (p *Parser) Parse(buffer *Buffer, input, signature string) ([]Signature, error) {
	if !p.scanInput(buffer, input) {
		return Parse([]string{input}, []string{signature}, p.tag, p.limit)
	}
	if len(buffer.signatures) == 0 {
		return nil, nil
	}
	if !buffer.scanValues(signature) {
		readValues(buffer.signatures, []string{signature})
	}
	return buffer.signatures, nil
}

// scanInput puts the signatures that carry the tag in buffer, without their values. It reports
// false for a field that the scanner cannot read, and for one with too many members or a repeated label.
func (p *Parser) scanInput(buffer *Buffer, input string) bool {
	buffer.signatures = buffer.signatures[:0]
	labels := make([]string, 0, 8)
	for field := (scanner{text: input}); !field.done(); {
		label, ok := field.memberKey()
		if !ok || len(labels) == p.limit || slices.Contains(labels, label) {
			return false
		}
		labels = append(labels, label)

		start := field.pos
		listText, ok := field.through(')')
		var params Params
		if !ok || !field.params(&params) {
			return false
		}
		list := p.componentsOf(listText)
		if list == nil {
			return false
		}
		if params.Tag == p.tag {
			buffer.signatures = append(buffer.signatures, Signature{
				Label: label, Components: list.components, Params: params, Err: list.err, serialised: input[start:field.pos],
			})
		}
	}
	return true
}

// componentsOf returns nil unless text is one inner list, spelled as it would be serialised.
func (p *Parser) componentsOf(text string) *componentList {
	if list := p.small.Get(text); list != nil {
		return list
	}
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

// scanValues does what [readValues] does. It reports false if the scanner cannot read the Signature
// field, or if that lacks one of the signatures.
func (b *Buffer) scanValues(signature string) bool {
	b.values = b.values[:0]
	for field := (scanner{text: signature}); !field.done(); {
		label, ok := field.memberKey()
		if !ok {
			return false
		}
		start := len(b.values)
		if b.values, ok = field.appendBytes(b.values); !ok {
			return false
		}
		for i := range b.signatures {
			if s := &b.signatures[i]; s.Label == label && s.Err == nil {
				s.Value = slices.Clip(b.values[start:])
			}
		}
	}
	for i := range b.signatures {
		if s := &b.signatures[i]; s.Err == nil && len(s.Value) == 0 {
			return false
		}
	}
	return true
}

// Small reports whether a Signature-Input is of the size that real signers send, and so is cheap to keep.
func Small(input string) bool { return len(input) <= 512 && parts(input) <= 24 }

// parts bounds the components and parameters, each of which costs far more memory than its text.
func parts(input string) int { return strings.Count(input, ";") + strings.Count(input, " ") }
