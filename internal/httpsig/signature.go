// Package httpsig implements HTTP Message Signatures (RFC 9421) without any policy.
//
// To verify, [Parse] the fields, rebuild the base with [Signature.AppendBase] and give it to
// [Algorithm.Verify]. To sign, call [New] and [Signature.Sign], which builds the base the same way.
package httpsig

import (
	"crypto"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/dunglas/httpsfv"
)

// MaxComponents is the most components that one signature may cover.
const MaxComponents = 64

// Errors from this package that wrap neither of these mean that the input is malformed.
var (
	// ErrUnsupported marks a component that this package cannot derive.
	ErrUnsupported = errors.New("not supported")
	// ErrAbsent marks a covered component that the message does not have.
	ErrAbsent = errors.New("covered but not in the message")
)

// Params are the signature parameters of section 2.3. An absent one has its zero value.
type Params struct {
	Created, Expires  int64
	KeyID, Nonce, Tag string
	Alg               Algorithm
}

// Signature is one labelled signature. It is safe for concurrent use.
type Signature struct {
	Label string
	// Components may be shared with other signatures, and must not be changed.
	Components []Component
	Params
	// Value may be nil in the result of a [Parser], which leaves the decoding to [Signature.AppendValue].
	Value []byte
	// Err is why this signature cannot be checked. It does not affect the message's others.
	Err error

	input httpsfv.InnerList
	// serialised, if set, stands in for input.
	serialised string
	// encoded, if set, stands in for Value. It is valid base64, without padding.
	encoded string
}

// AppendValue appends the bytes of the signature to buffer.
func (s *Signature) AppendValue(buffer []byte) []byte {
	if s.encoded == "" {
		return append(buffer, s.Value...)
	}
	buffer, _ = base64.RawStdEncoding.AppendDecode(buffer, []byte(s.encoded)) // the scanner has checked it
	return buffer
}

// Clone returns a copy that has its Value.
func (s *Signature) Clone() Signature {
	clone := *s
	clone.Value, clone.encoded = s.AppendValue(nil), ""
	return clone
}

// Parse returns the first limit signatures that carry tag, given the lines of the Signature-Input
// and Signature fields. It fails only if Signature-Input does not parse, or has junk and no such signature.
func Parse(inputLines, signatureLines []string, tag string, limit int) ([]Signature, error) {
	inputs, err := ParseDictionary(inputLines)
	if err != nil {
		return nil, &dictionaryError{"Signature-Input", err}
	}
	var signatures []Signature
	for _, label := range inputs.Names() {
		switch input, _ := inputs.Get(label); input := input.(type) {
		case httpsfv.InnerList:
			if tagOf(input.Params) == tag {
				s := Signature{Label: label, input: input}
				s.Err = s.readInput()
				signatures = append(signatures, s)
			}
		case httpsfv.Item:
			if found := tagOf(input.Params); found == tag || found == "" {
				err = errNotAList
			}
		}
		if len(signatures) == limit {
			break
		}
	}
	if len(signatures) == 0 {
		return nil, err
	}
	readValues(signatures, signatureLines)
	return signatures, nil
}

var errNotAList = errors.New("a member of Signature-Input is not a list of components")

func tagOf(params *httpsfv.Params) string {
	value, _ := params.Get("tag")
	tag, _ := value.(string)
	return tag
}

// readInput reads the parameters and then the components.
func (s *Signature) readInput() (err error) {
	params := s.input.Params
	for _, name := range params.Names() {
		switch name {
		case "created":
			err = readParam(params, name, &s.Created)
		case "expires":
			err = readParam(params, name, &s.Expires)
		case "keyid":
			err = readParam(params, name, &s.KeyID)
		case "alg":
			err = readParam(params, name, (*string)(&s.Alg))
		case "nonce":
			err = readParam(params, name, &s.Nonce)
		case "tag":
			err = readParam(params, name, &s.Tag)
		}
		if err != nil {
			return err
		}
	}
	s.Components, err = readComponents(s.input.Items)
	return err
}

// readParam stores the named parameter in into.
func readParam[T int64 | string | bool](params *httpsfv.Params, name string, into *T) error {
	value, _ := params.Get(name)
	var ok bool
	if *into, ok = value.(T); !ok {
		var want T
		return fmt.Errorf("parameter %s must be of type %T", name, want)
	}
	return nil
}

// readComponents returns, with any error, the components before the one at fault.
func readComponents(items []httpsfv.Item) ([]Component, error) {
	if len(items) > MaxComponents {
		return nil, fmt.Errorf("the signature covers %d components; the limit is %d", len(items), MaxComponents)
	}
	components := make([]Component, 0, len(items))
	for _, item := range items {
		c, err := newComponent(item)
		if err != nil {
			return components, err
		}
		for i := range components {
			// Comparing the names first saves copying the components.
			if earlier := &components[i]; earlier.Name == c.Name && earlier.Equal(c) {
				return components, &ComponentError{c.String(), errors.New("it is covered twice")}
			}
		}
		components = append(components, c)
	}
	return components, nil
}

// readValues gives each signature that has no error yet its value from the Signature field, or an error.
func readValues(signatures []Signature, lines []string) {
	values, err := ParseDictionary(lines)
	for i := range signatures {
		s := &signatures[i]
		s.encoded = "" // of a scan that was given up
		switch {
		case s.Err != nil:
		case err != nil:
			s.Err = &dictionaryError{"Signature", err}
		default:
			s.Err = s.readValue(values)
		}
	}
}

func (s *Signature) readValue(values *httpsfv.Dictionary) error {
	member, _ := values.Get(s.Label)
	item, _ := member.(httpsfv.Item)
	var ok bool
	if s.Value, ok = item.Value.([]byte); !ok {
		return fmt.Errorf("field Signature has no byte sequence labelled %s", s.Label)
	}
	return nil
}

// New returns a signature that is yet to be made with [Signature.Sign].
func New(label string, components []Component, p Params) (*Signature, error) {
	input := httpsfv.InnerList{Items: items(components), Params: httpsfv.NewParams()}
	addParam(input.Params, "created", p.Created)
	addParam(input.Params, "keyid", p.KeyID)
	addParam(input.Params, "alg", string(p.Alg))
	addParam(input.Params, "expires", p.Expires)
	addParam(input.Params, "nonce", p.Nonce)
	addParam(input.Params, "tag", p.Tag)
	components, err := readComponents(input.Items)
	if err != nil {
		return nil, err
	}
	return &Signature{Label: label, Components: components, Params: p, input: input}, nil
}

func addParam[T int64 | string](params *httpsfv.Params, name string, value T) {
	var absent T
	if value != absent {
		params.Add(name, value)
	}
}

// Sign signs m, and returns the signature as members of the Signature-Input and Signature fields.
func (s *Signature) Sign(key crypto.Signer, algorithm Algorithm, m *Message) (input, signature string, err error) {
	if s.serialised, err = httpsfv.Marshal(s.input); err != nil {
		return "", "", err
	}
	base, err := s.AppendBase(make([]byte, 0, 512), m)
	if err != nil {
		return "", "", err
	}
	if s.Value, err = algorithm.Sign(key, base); err != nil {
		return "", "", err
	}
	value, err := httpsfv.Marshal(httpsfv.NewItem(s.Value))
	return s.Label + "=" + s.serialised, s.Label + "=" + value, err
}

// Accept returns an Accept-Signature value (section 5.1) that asks for a signature with created
// and expires. The nonce may be empty.
func Accept(label string, components []Component, tag, nonce string) (string, error) {
	params := httpsfv.NewParams()
	params.Add("created", true)
	params.Add("expires", true)
	addParam(params, "nonce", nonce)
	addParam(params, "tag", tag)
	return marshalMember(label, httpsfv.InnerList{Items: items(components), Params: params})
}

func marshalMember(label string, member httpsfv.Member) (string, error) {
	dictionary := httpsfv.NewDictionary()
	dictionary.Add(label, member)
	return httpsfv.Marshal(dictionary)
}

// Covers reports whether the signature protects all of want. A whole field protects its members,
// and @target-uri protects the parts of the URI.
func (s *Signature) Covers(want *Component) bool {
	for i := range s.Components {
		c := &s.Components[i]
		if c.Req != want.Req {
			continue
		}
		if c.Name == want.Name && (c.Member == "" || c.Member == want.Member) {
			return true
		}
		if contains(c.Name, want.Name) {
			return true
		}
	}
	return false
}

// contains reports whether the value of one derived component is part of another's.
func contains(whole, part string) bool {
	switch part {
	case "@scheme", "@authority":
		return whole == "@target-uri"
	case "@path", "@query":
		return whole == "@target-uri" || whole == "@request-target"
	case "@query-param":
		return whole == "@target-uri" || whole == "@request-target" || whole == "@query"
	}
	return false
}
