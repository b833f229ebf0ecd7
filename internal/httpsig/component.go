package httpsig

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/dunglas/httpsfv"
	"golang.org/x/net/http/httpguts"
)

// Component is a valid component identifier (section 2).
type Component struct {
	// Name is a lower-case field name, or a derived component's name with its "@".
	Name string
	// Member is the key parameter of a field, or the name parameter of @query-param.
	Member string
	// SF, BS and Req are the flags of the same names.
	SF, BS, Req bool

	item       httpsfv.Item
	identifier string // item, serialised
	headerKey  string // in an http.Header
}

// ComponentError says why a component cannot be covered, or why a message has no value for it. In
// the second case Err may describe the message's field, which its sender may not be entitled to see.
type ComponentError struct {
	// Identifier is the component as it stands in Signature-Input.
	Identifier string
	Err        error
}

func (e *ComponentError) Error() string { return "component " + e.Identifier + ": " + e.Err.Error() }

func (e *ComponentError) Unwrap() error { return e.Err }

func parseComponent(text string) (Component, error) {
	name, _, _ := strings.Cut(text, ";")
	item, err := httpsfv.UnmarshalItem([]string{`"` + strings.ToLower(strings.Trim(name, `"`)) + `"` + text[len(name):]})
	if err != nil {
		return Component{}, &ComponentError{strconv.Quote(text), err}
	}
	return newComponent(item)
}

// ParseComponent reads a component of a request as people write one: `@path`, `Content-Digest`,
// `@query-param;name="id"`, or with its name in quotes as in Signature-Input.
func ParseComponent(text string) (Component, error) {
	c, err := parseComponent(text)
	if err != nil {
		return Component{}, err
	}
	if c.Req || c.Name == "@status" {
		return Component{}, &ComponentError{c.identifier, errors.New("it is only for responses")}
	}
	return c, nil
}

// MustComponent reads a constant, which may also be a component of a response.
func MustComponent(text string) Component {
	c, err := parseComponent(text)
	if err != nil {
		panic(err)
	}
	return c
}

func newComponent(item httpsfv.Item) (Component, error) {
	identifier, err := httpsfv.Marshal(item)
	if err != nil {
		return Component{}, err
	}
	name, ok := item.Value.(string)
	if !ok {
		return Component{}, &ComponentError{identifier, errors.New("the name must be a quoted string")}
	}
	c := Component{Name: name, item: item, identifier: identifier, headerKey: http.CanonicalHeaderKey(name)}
	if err := c.checkName(); err != nil {
		return Component{}, &ComponentError{identifier, err}
	}
	if err := c.readParams(); err != nil {
		return Component{}, &ComponentError{identifier, err}
	}
	return c, nil
}

func (c *Component) derived() bool { return strings.HasPrefix(c.Name, "@") }

func (c *Component) checkName() error {
	switch c.Name {
	case "@method", "@target-uri", "@authority", "@scheme", "@request-target", "@path", "@query", "@query-param", "@status":
		return nil
	case "@signature-params":
		return errors.New("cannot be covered")
	}
	if c.Name != strings.ToLower(c.Name) {
		return errors.New("the name must be lower-case")
	}
	if c.derived() {
		return ErrUnsupported
	}
	if !httpguts.ValidHeaderFieldName(c.Name) {
		return errors.New("not a field name")
	}
	return nil
}

func (c *Component) readParams() error {
	params := c.item.Params
	for _, name := range params.Names() {
		var err error
		switch {
		case name == "req":
			err = readParam(params, name, &c.Req)
		case name == "sf" && !c.derived():
			err = readParam(params, name, &c.SF)
		case name == "bs" && !c.derived():
			err = readParam(params, name, &c.BS)
		case name == "key" && !c.derived(), name == "name" && c.Name == "@query-param":
			if err = readParam(params, name, &c.Member); err == nil && c.Member == "" {
				err = fmt.Errorf("parameter %s is empty", name)
			}
		default: // also tr: trailers arrive after the verdict is needed
			err = fmt.Errorf("parameter %s is %w", name, ErrUnsupported)
		}
		if err != nil {
			return err
		}
	}
	if c.BS && (c.SF || c.Member != "") {
		return errors.New("bs cannot be combined with sf or key")
	}
	if c.Name == "@query-param" && c.Member == "" {
		return errors.New("parameter name is required")
	}
	return nil
}

// Equal reports whether both identify the same component, whatever the order of their parameters.
func (c Component) Equal(other Component) bool {
	return c.Name == other.Name && c.Member == other.Member && c.SF == other.SF && c.BS == other.BS && c.Req == other.Req
}

// IsDigest reports whether the component is Content-Digest or a member of it: the one way to cover a body.
func (c Component) IsDigest() bool { return c.Name == "content-digest" }

// Plain reports whether the component has no parameters.
func (c Component) Plain() bool { return len(c.item.Params.Names()) == 0 }

// String returns the identifier as it stands in Signature-Input.
func (c Component) String() string { return c.identifier }

func items(components []Component) []httpsfv.Item {
	list := make([]httpsfv.Item, len(components))
	for i, c := range components {
		list[i] = c.item
	}
	return list
}
