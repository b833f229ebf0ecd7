package httpsig

import (
	"errors"
	"fmt"
	"net/http"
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

	item      httpsfv.Item
	headerKey string // in an http.Header
}

func parseComponent(text string) (Component, error) {
	name, _, _ := strings.Cut(text, ";")
	item, err := httpsfv.UnmarshalItem([]string{`"` + strings.ToLower(strings.Trim(name, `"`)) + `"` + text[len(name):]})
	if err != nil {
		return Component{}, fmt.Errorf("component %q: %w", text, err)
	}
	return newComponent(item)
}

// ParseComponent reads a component of a request as people write one: `@path`, `Content-Digest`,
// `@query-param;name="id"`, or with its name in quotes as in Signature-Input.
func ParseComponent(text string) (Component, error) {
	c, err := parseComponent(text)
	if err == nil && (c.Req || c.Name == "@status") {
		err = fmt.Errorf("component %s is only for responses", c)
	}
	return c, err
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
	name, ok := item.Value.(string)
	if !ok {
		return Component{}, errors.New("a component's name must be a quoted string")
	}
	c := Component{Name: name, item: item, headerKey: http.CanonicalHeaderKey(name)}
	err := c.checkName()
	if err == nil {
		err = c.readParams()
	}
	if err != nil {
		return Component{}, fmt.Errorf("component %s: %w", c, err)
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
func (c Component) String() string {
	text, _ := httpsfv.Marshal(c.item) // it was parsed, so it serialises
	return text
}

func items(components []Component) []httpsfv.Item {
	list := make([]httpsfv.Item, len(components))
	for i, c := range components {
		list[i] = c.item
	}
	return list
}
